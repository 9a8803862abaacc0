// The gathers that read the map in its storage type, without a converted copy. Each processes runs until `next(run)`
// returns false.
#pragma once

#include <vector>

#include "engines/points/cpu/sources/source.h"

namespace foveal::cpu::FOVEAL_ISA {

using NextRun = c10::function_ref<bool(Run&)>;

/// A copy moves *cells*: one element, or all channels of a pixel if they lie together on both sides.
inline int64_t channels_of_cell(const PointsJob& job) {
  return job.input.stride[1] == 1 && job.samples.stride[1] == 1 ? job.input.size[1] : 1;
}

/// A *patch* is a few rows of this many bytes of a plane, from which shuffles pick the pixels of neighbouring points.
inline constexpr int kPatchColumns = 16;

/// Places in and of patches are 16-bit numbers.
inline bool can_load_patches(const PointsJob& job) {
  const View& map = job.input;
  return kHasVectorRegisters && bytes_of(map.element) == 1 && map.stride[3] == 1 && channels_of_cell(job) == 1 &&
         map.stride[2] >= kPatchColumns && std::max({map.stride[2], job.extent(0), job.extent(1)}) < 1 << 15;
}

/// The bytes of a pixel of the job's input that has these values.
std::vector<char> constant_pixel(const PointsJob& job, const Fill& values);

/// The nearest pixels, bit for bit, in any type and with any strides.
template <typename T>
void copy_nearest(const PointsJob& job, const Runs& runs, const CoordinateSource<T>& source, NextRun next);

/// The same in fewer steps, for a source with affine matrices. Its runs must be tiled, and may be longer.
inline constexpr int64_t kLongestAffineRun = 1024;
bool can_copy_affine(const PointsJob& job);
void copy_affine(const PointsJob& job, const Runs& runs, const CoordinateSource<float>& source, NextRun next);

/// The labels with the most weight, in any type and with any strides.
template <typename T>
void vote_on_labels(const PointsJob& job, const Runs& runs, const CoordinateSource<T>& source, NextRun next);

/// Whether the job is bilinear on a uint8 image with dense rows, either planar or with up to four interleaved channels.
bool can_blend_bytes(const PointsJob& job);
/// Whether such a job's image has planes that blend_bytes() could read together, if they were interleaved.
bool can_interleave_bytes(const PointsJob& job);
/// Returns an interleaved copy of such an image, in `memory`.
View interleave_bytes(const View& planes, Buffer<uint8_t>& memory);
void blend_bytes(const PointsJob& job, const Runs& runs, const CoordinateSource<float>& source, NextRun next);

}  // namespace foveal::cpu::FOVEAL_ISA
