#include "ops/warp/fade.h"

#include <algorithm>

#include "core/portable/tasks.h"

namespace foveal::cpu {
namespace {

using Matrix = geometry::PixelMatrix<double, 2>;

constexpr int64_t kRowsPerTask = 32;
constexpr double kCyclesPerRow = 400;

struct Place {
  double x, y;
};

template <typename Stored>
struct Fader {
  /// `from` is the input coordinate that this output pixel sampled.
  void fade(int64_t row, int64_t column, Place from) const {
    const double share = job.share_at(from.x, from.y);
    if (share == 0) return;
    const View& warped = job.warped;
    Stored* first = warped.as<Stored>() + row * warped.stride[2] + column * warped.stride[3];
    for (int64_t image = 0; image < warped.size[0]; ++image) {
      for (int64_t channel = 0; channel < warped.size[1]; ++channel) {
        Stored& pixel = first[image * warped.stride[0] + channel * warped.stride[1]];
        pixel = stored_as<Stored>(job.faded(double(pixel), share, channel));
      }
    }
  }

  const FadeJob& job;
};

template <typename Body>
void for_each_row(const FadeJob& job, const Body& body) {
  dispatch_compute_type(job.warped.element, [&]<typename T>(T) {
    dispatch_pixel_type<T>(job.warped.element, [&]<typename Stored>(Stored) {
      const Fader<Stored> fader{job};
      const int64_t rows = job.warped.size[2];
      run_tasks(divide_up(rows, kRowsPerTask), workers_for(kCyclesPerRow * double(rows)), [&](int64_t task) {
        const Range band = Range::piece(rows, kRowsPerTask, task);
        for (int64_t row = band.begin; row < band.end; ++row) body(fader, row);
      });
    });
  });
}

/// Columns from `first` up to `end`.
struct ColumnRange {
  /// Clips the range to the columns where `slope * column + level` may be positive.
  void keep_positive(double slope, double level) {
    if (slope > 0) first = std::max(first, -level / slope);
    if (slope < 0) end = std::min(end, -level / slope + 1);
    if (slope == 0 && level <= 0) end = 0;
  }

  double first, end;
};

/// Only a band one pixel wide along each edge fades. On each side of the horizon, a row crosses a band in one interval
/// of columns.
template <typename Stored>
void fade_row(const Fader<Stored>& fader, const Matrix& matrix, int64_t row, int64_t columns, Place extent) {
  const geometry::Triple<double> start = matrix.times({{0, double(row), 0}});
  const double depth = start.along[2], depth_slope = matrix.entries[2][0];
  ColumnRange all[8];
  size_t count = 0;
  for (const double side : {1.0, -1.0}) {
    if (side * depth <= 0 && side * (depth + depth_slope * double(columns)) <= 0) continue;
    for (int axis = 0; axis < 2; ++axis) {
      for (const double low : {-1.0, (axis == 0 ? extent.x : extent.y) - 1}) {
        const double slope = matrix.entries[axis][0] - low * depth_slope, level = start.along[axis] - low * depth;
        ColumnRange stretch{0, double(columns)};
        stretch.keep_positive(side * slope, side * level);
        stretch.keep_positive(side * (depth_slope - slope), side * (depth - level));
        if (stretch.first < stretch.end) all[count++] = stretch;
      }
    }
  }
  const std::span stretches(all, count);
  // A heap sort. On an array this short, std::sort draws a false -Warray-bounds from GCC.
  std::ranges::partial_sort(stretches, stretches.end(), {}, &ColumnRange::first);
  int64_t column = 0;  // bands meet at the corners, and no pixel may fade twice
  for (const ColumnRange& stretch : stretches) {
    for (column = std::max(column, int64_t(stretch.first)); double(column) < stretch.end; ++column) {
      const geometry::Projection<double> from(matrix.times({{double(column), double(row), 0}}));
      fader.fade(row, column, {from.point.along[0], from.point.along[1]});
    }
  }
}

void fade_warp(const FadeJob& job, const Matrix& matrix) {
  for_each_row(job, [&](const auto& fader, int64_t row) {
    fade_row(fader, matrix, row, job.warped.size[3], {double(job.width), double(job.height)});
  });
}

void fade_flow_warp(const FadeJob& job, const View& flow) {
  for_each_row(job, [&](const auto& fader, int64_t row) {
    dispatch_compute_type(flow.element, [&]<typename T>(T) {
      for (int64_t column = 0; column < job.width; ++column) {
        const T* move = flow.as<T>() + row * flow.stride[1] + column * flow.stride[2];
        fader.fade(row, column, {double(column) + move[0], double(row) + move[flow.stride[0]]});
      }
    });
  });
}

}  // namespace
}  // namespace foveal::cpu

void foveal::fade_on_cpu(const FadeJob& job) {
  job.flow.data != nullptr ? cpu::fade_flow_warp(job, job.flow) : cpu::fade_warp(job, job.matrix);
}
