// With a fill, torchvision's bilinear transforms fade a picture's edges twice. These operators turn the result of
// `warp` or `flow_warp` into theirs, for its adapter. They touch only the pixels whose taps lie partly off the picture.
#include <torch/library.h>

#include <algorithm>
#include <cmath>

#include "core/cpu/tasks.h"
#include "core/dispatch/checks.h"
#include "core/tensor_view.h"
#include "geometry/projection.h"

namespace foveal {
namespace {

using at::Tensor;
using Matrix = geometry::PixelMatrix<double, 2>;

constexpr int64_t kRowsPerTask = 32;
constexpr double kCyclesPerRow = 400;

struct Place {
  double x, y;
};

template <typename Stored>
class Fader {
 public:
  Fader(const View& warped, int64_t height, int64_t width, at::ArrayRef<double> fill)
      : warped_(warped), height_(double(height)), width_(double(width)), fill_(fill) {}

  /// `from` is where the pixel was read.
  void fade(int64_t row, int64_t column, Place from) const {
    if (is_inside(from)) return;
    const auto covered = [](double place, double extent) {
      return std::max(std::min({place + 1, extent - place, 1.0}), 0.0);
    };
    const double share = covered(from.x, width_) * covered(from.y, height_);
    if (!(share > 0)) return;
    Stored* first = warped_.as<Stored>() + row * warped_.stride[2] + column * warped_.stride[3];
    for (int64_t image = 0; image < warped_.size[0]; ++image) {
      for (int64_t channel = 0; channel < warped_.size[1]; ++channel) {
        Stored& pixel = first[image * warped_.stride[0] + channel * warped_.stride[1]];
        pixel = stored_as<Stored>(share * double(pixel) +
                                  (1 - share) * (1 - share) * fill_[fill_.size() > 1 ? channel : 0]);
      }
    }
  }

 private:
  bool is_inside(Place place) const {
    return place.x >= 0 && place.x <= width_ - 1 && place.y >= 0 && place.y <= height_ - 1;
  }

  View warped_;
  double height_, width_;
  at::ArrayRef<double> fill_;
};

template <typename Body>
void for_each_row(const Checks& checks, const Tensor& warped, int64_t height, int64_t width, at::ArrayRef<double> fill,
                  const Body& body) {
  checks.rank("warped", warped, 4, "(N, C, H, W)");
  checks.picture("warped", warped);
  checks.that(fill.size() == 1 || std::ssize(fill) == warped.size(1),
              "fill must be one number, or one for each channel");
  if (warped.numel() == 0) return;
  const View view = view_of(warped);
  in_compute_type(view.element, [&]<typename T>(T) {
    in_pixel_type<T>(view.element, [&]<typename Stored>(Stored) {
      const Fader<Stored> fader(view, height, width, fill);
      const int64_t rows = view.size[2];
      cpu::run_tasks(cpu::divide_up(rows, kRowsPerTask), cpu::workers_for(kCyclesPerRow * double(rows)),
                     [&](int64_t task) {
                       const cpu::Range band = cpu::Range::piece(rows, kRowsPerTask, task);
                       for (int64_t row = band.begin; row < band.end; ++row) body(fader, row);
                     });
    });
  });
}

/// Columns from `first` up to `end`.
struct Stretch {
  /// Leaves those at which `slope * column + level` may be positive.
  void keep_positive(double slope, double level) {
    if (slope > 0) first = std::max(first, -level / slope);
    if (slope < 0) end = std::min(end, -level / slope + 1);
    if (slope == 0 && level <= 0) end = 0;
  }

  double first, end;
};

/// Each edge has a band of one pixel. On either side of the horizon, a row crosses a band in one stretch.
template <typename Stored>
void fade_row(const Fader<Stored>& fader, const Matrix& matrix, int64_t row, int64_t columns, Place extent) {
  const geometry::Triple<double> start = matrix.times({{0, double(row), 0}});
  const double depth = start.along[2], depth_slope = matrix.entries[2][0];
  c10::SmallVector<Stretch, 8> stretches;
  for (const double side : {1.0, -1.0}) {
    if (side * depth <= 0 && side * (depth + depth_slope * double(columns)) <= 0) continue;
    for (int axis = 0; axis < 2; ++axis) {
      for (const double low : {-1.0, (axis == 0 ? extent.x : extent.y) - 1}) {
        const double slope = matrix.entries[axis][0] - low * depth_slope, level = start.along[axis] - low * depth;
        Stretch stretch{0, double(columns)};
        stretch.keep_positive(side * slope, side * level);
        stretch.keep_positive(side * (depth_slope - slope), side * (depth - level));
        if (stretch.first < stretch.end) stretches.push_back(stretch);
      }
    }
  }
  std::ranges::sort(stretches, {}, &Stretch::first);
  int64_t column = 0;  // bands meet at the corners, and no pixel may fade twice
  for (const Stretch& stretch : stretches) {
    for (column = std::max(column, int64_t(stretch.first)); double(column) < stretch.end; ++column) {
      const geometry::Projection<double> from(matrix.times({{double(column), double(row), 0}}));
      fader.fade(row, column, {from.point.along[0], from.point.along[1]});
    }
  }
}

void fade_warp(const Tensor& warped, at::ArrayRef<double> numbers, int64_t height, int64_t width,
               at::ArrayRef<double> fill) {
  const Checks checks("_fade_warp_");
  checks.that(numbers.size() == 9, "matrix must hold 9 numbers, but holds ", numbers.size());
  const Matrix matrix = Matrix::of(3, [&](int row, int column) { return numbers[3 * row + column]; });
  for_each_row(checks, warped, height, width, fill, [&](const auto& fader, int64_t row) {
    fade_row(fader, matrix, row, warped.size(3), {double(width), double(height)});
  });
}

void fade_flow_warp(const Tensor& warped, const Tensor& flow, at::ArrayRef<double> fill) {
  const Checks checks("_fade_flow_warp_");
  checks.rank("warped", warped, 4, "(N, C, H, W)");
  const int64_t height = warped.size(2), width = warped.size(3);
  checks.shape("flow", flow, {2, height, width});
  checks.that(flow.scalar_type() == at::kFloat || flow.scalar_type() == at::kDouble, "flow must be float32 or float64");
  const View moves = view_of(flow);
  for_each_row(checks, warped, height, width, fill, [&](const auto& fader, int64_t row) {
    in_compute_type(moves.element, [&]<typename T>(T) {
      for (int64_t column = 0; column < width; ++column) {
        const T* move = moves.as<T>() + row * moves.stride[1] + column * moves.stride[2];
        fader.fade(row, column, {double(column) + move[0], double(row) + move[moves.stride[0]]});
      }
    });
  });
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  library.def("_fade_warp_(Tensor(a!) warped, float[] matrix, int height, int width, float[] fill) -> ()",
              torch::dispatch(c10::DispatchKey::CPU, fade_warp));
  library.def("_fade_flow_warp_(Tensor(a!) warped, Tensor flow, float[] fill) -> ()",
              torch::dispatch(c10::DispatchKey::CPU, fade_flow_warp));
}

}  // namespace foveal
