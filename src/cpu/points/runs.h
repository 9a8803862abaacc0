// The order in which a grid's points are visited.
#pragma once

#include "cpu/interleave.h"
#include "kernels/grid_sample.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Points of one image that are evenly spaced in the grid and in the samples.
struct Run {
  static constexpr int64_t kMostPoints = 256;

  int64_t count;
  int64_t first;  // its number among the points of all images
  int64_t grid_offset, sample_offset;
};

/// Cuts the points into runs. Axes merge where the strides allow, so a run often spans several rows.
class Runs {
 public:
  Runs(const GridSampleJob& job, int64_t length) : job_(job), length_(length) {
    for (int axis = job.rank() - 1; axis >= 0; --axis) {
      const Axis next{job.grid.size[1 + axis], job.grid.stride[1 + axis], job.samples.stride[2 + axis]};
      Axis& last = axes_[rank_ - 1];
      if (next.size == 1) continue;
      if (last.size == 1) {
        last = next;
      } else if (next.grid_stride == last.size * last.grid_stride &&
                 next.sample_stride == last.size * last.sample_stride) {
        last.size *= next.size;
      } else {
        axes_[rank_++] = next;
      }
    }
    per_line_ = divide_up(axes_[0].size, length);
  }

  int64_t length() const { return length_; }
  int64_t points() const { return axes_[0].size * axes_[1].size * axes_[2].size; }
  int64_t count() const { return per_line_ * axes_[1].size * axes_[2].size; }
  int64_t grid_step() const { return axes_[0].grid_stride; }

  Run at(int64_t image, int64_t index) const {
    const int64_t line = index / per_line_;
    const Range part = Range::piece(axes_[0].size, length_, index % per_line_);
    const int64_t place[3] = {part.begin, line % axes_[1].size, line / axes_[1].size};
    Run run{part.size(), image * points() + line * axes_[0].size + part.begin, image * job_.grid.stride[0],
            image * job_.samples.stride[0]};
    for (int axis = 0; axis < 3; ++axis) {
      run.grid_offset += place[axis] * axes_[axis].grid_stride;
      run.sample_offset += place[axis] * axes_[axis].sample_stride;
    }
    return run;
  }

  Block samples(const Run& run, Range channels) const {
    const View& view = job_.samples;
    return {view.address(run.sample_offset + channels.begin * view.stride[1]),
            view.element,
            channels.size(),
            1,
            run.count,
            view.stride[1],
            0,
            axes_[0].sample_stride};
  }

 private:
  struct Axis {
    int64_t size = 1, grid_stride = 0, sample_stride = 0;
  };

  const GridSampleJob& job_;
  int64_t length_, per_line_ = 0;
  Axis axes_[3];  // the innermost first
  int rank_ = 1;
};

}  // namespace foveal::cpu::FOVEAL_ISA
