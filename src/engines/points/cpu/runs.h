// The order in which a job's points are visited.
#pragma once

#include "core/cpu/interleave.h"
#include "engines/points/job.h"

namespace foveal::cpu::FOVEAL_ISA {

/// The points of one image in a tensor, as *lines* of evenly spaced ones. Axes merge where their strides allow it.
class PointLines {
 public:
  PointLines(const int64_t* sizes, const int64_t* strides, int rank) {
    for (int axis = rank - 1, last = 0; axis >= 0; --axis) {
      if (sizes[axis] == 1) continue;
      if (sizes_[last] > 1 && strides[axis] != sizes_[last] * strides_[last]) ++last;
      if (sizes_[last] == 1) strides_[last] = strides[axis];
      sizes_[last] *= sizes[axis];
    }
  }

  int64_t points() const { return sizes_[0] * sizes_[1] * sizes_[2]; }
  int64_t length() const { return sizes_[0]; }
  int64_t step() const { return strides_[0]; }

  int64_t offset_of(int64_t point) const {
    if (point < length()) return point * step();
    const int64_t line = point / length();
    return point % length() * step() + line % sizes_[1] * strides_[1] + line / sizes_[1] * strides_[2];
  }

 private:
  int64_t sizes_[3] = {1, 1, 1}, strides_[3] = {};  // the innermost first
};

/// Consecutive points of one image, whose samples are evenly spaced.
struct Run {
  static constexpr int64_t kMostPoints = 256;

  int64_t image, count;
  int64_t first;  // its number among the points of all images
  int64_t sample_offset;
};

/// Cuts the points of each image into runs.
class Runs {
 public:
  Runs(const PointsJob& job, int64_t length)
      : samples_(job.samples),
        lines_(samples_.size + 2, samples_.stride + 2, job.rank()),
        length_(length),
        per_line_(divide_up(lines_.length(), length)),
        count_(per_line_ * (lines_.points() / lines_.length())) {}

  int64_t length() const { return length_; }
  int64_t points() const { return lines_.points(); }
  int64_t count() const { return count_; }

  Run at(int64_t image, int64_t index) const {
    const Range part = Range::piece(lines_.length(), length_, index % per_line_);
    const int64_t point = index / per_line_ * lines_.length() + part.begin;
    return {image, part.size(), image * points() + point, image * samples_.stride[0] + lines_.offset_of(point)};
  }

  Block samples(const Run& run, Range channels) const {
    void* first = samples_.address(run.sample_offset + channels.begin * samples_.stride[1]);
    return {first, samples_.element, channels.size(), 1, run.count, samples_.stride[1], 0, lines_.step()};
  }

 private:
  const View& samples_;
  PointLines lines_;
  int64_t length_, per_line_, count_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
