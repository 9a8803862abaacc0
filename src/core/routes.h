// Lets a test choose a kernel's route, and see what a call did.
//
// A *route* is one of several ways to compute the same result, among which a kernel chooses by their cost. Retuning a
// cost must not drop a route from the tests, so every such choice goes through takes_route().
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/services.h"

/// Every route, with the name by which tests know it.
#define FOVEAL_ROUTES(X)                        \
  /* Any kernel */                              \
  X(kAllThreads, "all threads")                 \
  /* The point engine */                        \
  X(kAcrossChannels, "across channels")         \
  X(kAffineCopies, "affine copies")             \
  X(kBytes, "bytes")                            \
  X(kCachedPacks, "cached packs")               \
  X(kFusedBackward, "fused backward")           \
  X(kHardwareGather, "hardware gather")         \
  X(kInterior, "interior")                      \
  X(kInterleavedBytes, "interleaved bytes")     \
  X(kOwnImages, "own images")                   \
  X(kTiles, "tiles")                            \
  X(kWidened, "widened")                        \
  /* The region engine */                       \
  X(kDirect, "direct")                          \
  X(kInPlace, "in place")                       \
  X(kPlaneByPlane, "plane by plane")            \
  X(kSlabs, "slabs")                            \
  X(kSmallTiles, "small tiles")                 \
  X(kStreams, "streams")                        \
  /* The separable engine */                    \
  X(kRowsFirst, "rows first")                   \
  X(kSlicesFirst, "slices first")               \
  X(kSmallRowBuffers, "small row buffers")      \
  /* Boxes and masks */                         \
  X(kCrowd, "crowd")                            \
  X(kGrid, "grid")                              \
  X(kSharedImages, "shared images")             \
  X(kSmallJetBlocks, "small jet blocks")        \
  X(kSmallParts, "small parts")                 \
  X(kStrips, "strips")                          \
  /* Products */                                \
  X(kDenseCopy, "dense copy")                   \
  X(kPyTorchsProduct, "PyTorch's product")      \
  X(kSharedCells, "shared cells")               \
  X(kSmallColumnBlocks, "small column blocks")  \
  /* On a GPU */                                \
  X(kCountedRanks, "counted ranks")             \
  X(kFewCandidateSlots, "few candidate slots")  \
  X(kFewMatrixBlocks, "few matrix blocks")      \
  X(kInterleavedColumns, "interleaved columns") \
  X(kLeanKernels, "lean kernels")               \
  X(kLevelsAsArguments, "levels as arguments")  \
  X(kPictureTiles, "picture tiles")             \
  X(kSmallTapTables, "small tap tables")        \
  X(kVectors, "vectors")                        \
  /* The simulated GPU */                       \
  X(kCounters, "counters")                      \
  X(kSimulatedGpu, "simulated GPU")             \
  X(kWithoutFirstBarrier, "without the first barrier")

namespace foveal {

#define FOVEAL_ENUMERATOR(enumerator, name) enumerator,
enum class Route : uint8_t { FOVEAL_ROUTES(FOVEAL_ENUMERATOR) };
#undef FOVEAL_ENUMERATOR

namespace observer {
/// Forces some routes on and others off, and starts counting. It refuses a name that is no route's.
FOVEAL_KERNEL_API void watch(const std::vector<std::string>& taken, const std::vector<std::string>& avoided);
/// Returns how often each route was taken or not, and the tallies.
FOVEAL_KERNEL_API std::map<std::string, int64_t> stop();

FOVEAL_KERNEL_API extern std::atomic<bool> is_watching;
FOVEAL_KERNEL_API bool choose(Route route, bool is_preferred);
FOVEAL_KERNEL_API void add(const char* name, int64_t amount);
}  // namespace observer

/// Returns `is_preferred`, unless a test has decided otherwise. Ask only when both answers are correct and in bounds.
inline bool takes_route(Route route, bool is_preferred) {
  return observer::is_watching.load(std::memory_order_relaxed) ? observer::choose(route, is_preferred) : is_preferred;
}

/// Counts work, so that a test can bound it without a clock.
inline void tally(const char* name, int64_t amount) {
  if (observer::is_watching.load(std::memory_order_relaxed)) observer::add(name, amount);
}

}  // namespace foveal
