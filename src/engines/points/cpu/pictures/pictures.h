// The gathers that read the map in its storage type, without a converted copy. Each processes runs until `next(run)`
// returns false.
#pragma once

#include "engines/points/cpu/sources/source.h"

namespace foveal::cpu::FOVEAL_ISA {

using NextRun = c10::function_ref<bool(Run&)>;

/// The nearest pixels, bit for bit, in any type and with any strides.
template <typename T>
void copy_nearest(const PointsJob& job, const Runs& runs, const CoordinateSource<T>& source, NextRun next);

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
