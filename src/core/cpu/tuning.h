// The sizes and costs by which CPU kernels cut their work and choose their routes, each with where it comes from.
//
// None of them changes what is computed, and none may depend on the number of threads. To check a new value, run
// `make sweep`, which shows a bad one as a cliff or a loss, and `make bench`.
#pragma once

#include <cstdint>

namespace foveal::cpu::tuning {

// Caches. These follow from the smallest that current x86 servers have: 32 KB, then 512 KB for each core, then some MB
// of a shared one. They are not read from the processor, so that all machines add in the same order.

inline constexpr int64_t kCacheLine = 64;
/// Half of the first level, for a buffer that is written and read straight back while other data streams by.
inline constexpr int64_t kFirstLevelBytes = 16 << 10;
/// The second level, for a band of sums that is added to many times.
inline constexpr int64_t kSecondLevelBytes = 512 << 10;
/// One core's fair part of the last level, for a copy that is read soon after it is made.
inline constexpr int64_t kLastLevelBytes = 4 << 20;
/// A result of this size is out of every cache before anything reads it.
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

/// From so many taps in a bin, vectors along the rows beat the direct route.
inline constexpr double kTapsOfLargeBin = 100;
/// With at most so many pixels for each box, most cache lines of a plane are touched, and streaming it in pays.
inline constexpr double kPixelsPerBoxToStream = 64;

// From how many channels the point engine gains by interleaving planes, from timing both routes on a turned grid with
// AVX2.

inline constexpr int64_t kChannelsToGatherAcross = 16;
inline constexpr int64_t kChannelsToScatterAcross = 8;

// When the point engine goes by tiles, from timing pictures of 256 to 1,920 columns at several angles.

/// The *slant* is how many rows of the map a row of points crosses for each point. A smooth flow stays below this.
inline constexpr double kSlantOfTiles = 0.15;
/// A row of points that crosses no more rows than this finds them all in the cache again.
inline constexpr double kRowsOfUprightLine = 160;
/// A run is halved while the rows that it crosses, times a pixel's bytes, exceed this.
inline constexpr double kSlantedBytesOfRun = 1600;

// Sizes of tasks, large enough that taking one from the queue costs under a hundredth of doing it.

inline constexpr int64_t kPixelsPerTask = 512;
inline constexpr int64_t kBoxesPerTask = 64;

}  // namespace foveal::cpu::tuning
