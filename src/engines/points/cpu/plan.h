// How a job of the point engine is done. choose() decides everything, and touches no pixel. sampler.cpp then does it.
#pragma once

#include "engines/points/cpu/sources/source.h"

namespace foveal::cpu::FOVEAL_ISA {

struct PointsPlan {
  /// A copy of the input that is made first. The job on that copy gets a plan of its own.
  enum class Staging : uint8_t { kNone, kInterleavedBytes, kWidened };
  /// A gather or a contraction.
  enum class Read : uint8_t {
    kNone,
    kCopies,
    kAffineCopies,
    kLabels,
    kBytes,
    kAcrossPoints,
    kAcrossChannels,
    kOwnImages
  };
  /// A scatter. A fused one also contracts, so that each point is planned once for both gradients.
  enum class Write : uint8_t { kNone, kAcrossPoints, kFused, kAcrossChannels };

  /// The threads for a pass over so many images and channels. `further_cycles` are for what is not sampling.
  int64_t workers(bool across_channels, int64_t images, int64_t channels, double further_cycles = 0) const {
    const double per_tap = across_channels ? 2 + 2.0 * double(channels) / lanes : double(channels);
    const double share = read == Read::kCopies ? 0.5 : 1;  // a copy gains only once it outweighs moving between caches
    return workers_for(share * double(images) * points * (4 + taps * per_tap) + further_cycles);
  }

  double points;  // of one image, with their subsamples
  int taps, lanes;

  Staging staging = Staging::kNone;
  Read read = Read::kNone;
  Write write = Write::kNone;
  int64_t run_length = Run::kMaxPoints;
  bool has_tiles = false;
  int64_t packed_channels = 0;  // how many a read across channels takes at a time
  int64_t write_workers = 1;
};

/// What the choice needs to know of the coordinates.
struct Survey {
  double subsamples;  // their mean number for each point
  double slant;       // the input rows that are crossed per output point, or 0 if that does not matter
  bool is_affine;     // whether they come from affine matrices, whose entries are moderate
};

/// Reads a few runs of the source.
template <typename T>
Survey survey(const PointsJob& job, const CoordinateSource<T>& source);

template <typename T>
PointsPlan choose(const PointsJob& job, const Survey& coordinates);

}  // namespace foveal::cpu::FOVEAL_ISA
