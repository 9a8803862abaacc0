// The sizes and costs by which CPU kernels cut their work and choose their routes, each with where it comes from.
//
// None of them changes what is computed, and none may depend on the number of threads. To check a new value, run
// `make sweep`, which shows a bad one as a cliff or a loss, and `make bench`.
#pragma once

#include <cstdint>

namespace foveal::cpu::tuning {

// Cache sizes. They assume the smallest caches of current x86 servers: 32 KB of L1 and 512 KB of L2 per core, and a few
// MB of shared L3. They are not queried at run time, so that the summation order is the same on all machines.

inline constexpr int64_t kCacheLine = 64;
/// Half of L1, for a buffer that is written and read straight back while other data streams by.
inline constexpr int64_t kL1Bytes = 16 << 10;
/// L2, for a band of accumulators that is updated many times.
inline constexpr int64_t kL2Bytes = 512 << 10;
/// One core's share of the last-level cache, for a copy that is read soon after it is made.
inline constexpr int64_t kLastLevelBytes = 4 << 20;
/// A result of this size is evicted from every cache before anything reads it.
inline constexpr int64_t kStreamedBytes = 32 << 20;

// Memory. Scratch is promised to stay within one copy of the inputs and a few MB for each thread.

/// A buffer of this size counts towards those few MB, however small the input is.
inline constexpr int64_t kNegligibleBytes = 1 << 20;

// Costs, in cycles. They are rough counts of their loops' instructions, and matter only to within a factor of two.

/// The least work for which waking a thread pays: a few times the microseconds that a parallel region takes to start.
inline constexpr double kCyclesPerWorker = 20'000;
/// To load, transpose and store one vector of channels of one pixel.
inline constexpr double kCyclesToInterleavePixel = 5;
/// To turn one bin of one axis of a box into taps.
inline constexpr double kCyclesToPlanBin = 50;

// Where one route of the region operators overtakes another, from timing both on the shapes of `make sweep`.

/// From this many taps per bin, vectorising along the rows beats the direct route.
inline constexpr double kTapsOfLargeBin = 100;
/// How much longer than its count of instructions the route of planes takes, beside that of slabs. A scatter waits for
/// its own partial stores, and a gather is behind with AVX2's vectors alone.
inline constexpr float kSlownessOfPlaneScatter = 2, kSlownessOfAvx2PlaneGather = 1.35F;
/// Up to this many channels, roi_pool is faster without sorting its boxes.
inline constexpr int64_t kChannelsToPoolDirectly = 4;
/// With at most this many pixels per box, most cache lines of a plane are touched, and streaming it in pays.
inline constexpr double kPixelsPerBoxToStream = 64;

// The channel counts from which the point engine gains by packing planes channels-last. They come from timing both
// routes on a rotated grid with AVX2.

inline constexpr int64_t kChannelsToGatherAcross = 16;
inline constexpr int64_t kChannelsToScatterAcross = 8;

// When the point engine tiles its output. These come from timing images of 256 to 1,920 columns at several angles.

/// The *slant* is the number of input rows crossed per output point. Tiling starts above this; a smooth flow stays
/// below.
inline constexpr double kSlantOfTiles = 0.15;
/// If an output row crosses at most this many input rows, the next one finds them still in the cache.
inline constexpr double kRowsOfUprightLine = 160;
/// A run is halved while the rows that it crosses, times a pixel's bytes, exceed this.
inline constexpr double kSlantedBytesOfRun = 1600;

// What depends on the processor. It changes no result's bits.

/// Times two ways to do the same work, and returns whether the first is clearly faster. It takes under a millisecond.
///
/// This chooses between hardware and software gathers, once in a process, because a processor's name does not tell
/// which wins. For bilinear samples, the hardware's take 0.7 of the software's time in llvm-mca's model of Sapphire
/// Rapids, and were measured to take 1.6 times as long on an Ice Lake server, and longer on Zen 3 too. Intel's
/// microcode against Downfall slows them, and a virtual machine cannot see whether it is loaded.
bool is_faster(void (*challenger)(), void (*usual)());

// Sizes of tasks, large enough that taking one from the queue costs under a hundredth of doing it.

inline constexpr int64_t kPixelsPerTask = 512;
inline constexpr int64_t kBoxesPerTask = 64;

}  // namespace foveal::cpu::tuning
