// The engine on tables that an adapter makes with another library's own arithmetic. It is for the CPU alone.
#include <ATen/ops/zeros.h>

#include "core/huge_pages.h"
#include "engines/separable/splines.h"
#include "layer/checks.h"
#include "layer/launch.h"
#include "layer/operator.h"
#include "layer/tensors.h"

namespace foveal::given_tables {

using at::Tensor;
using geometry::Padding;

/// The first pixel (size) and the weights (size, width) at each position, in pixels. The width is 2, or 4 for a spline.
std::tuple<Tensor, Tensor> taps_at(const Tensor& given, int64_t extent, bool is_spline, int64_t padding) {
  Checks("_taps_at")
      .that(given.is_cpu() && given.dim() == 1 && extent > 0 && extent <= INT32_MAX &&
                Padding(padding) != Padding::kCircular,
            "it takes a line of positions on an axis that does not wrap around");
  const Tensor positions = packed(given, at::kDouble), first = at::zeros(positions.sizes(), at::kLong);
  const Tensor weights = at::zeros({positions.numel(), is_spline ? 4 : 2}, at::kDouble);
  const geometry::MapAxis<double> map{double(extent), Padding(padding), geometry::Units::kPixels};
  const auto list = [&, from = positions.const_data_ptr<double>(), firsts = first.data_ptr<int64_t>(),
                     to = weights.data_ptr<double>()]<int kWidth>() {
    for (int64_t i = 0; i < positions.numel(); ++i) {
      auto stencil = geometry::AxisStencil<double, kWidth>::template at_coordinate<false>(from[i], map);
      stencil.is_spline = is_spline;
      firsts[i] = geometry::merge_taps(stencil, to + i * kWidth).first;
    }
  };
  is_spline ? list.operator()<4>() : list.operator()<2>();
  return {first, weights};
}

/// Owns a table, without the zero weights at its ends.
struct OwnedTable {
  OwnedTable(const Checks& checks, const Tensor& first, const Tensor& given, const Tensor& closest, int64_t extent,
             int64_t size)
      : weights(packed(given, at::kDouble).clone()), nearest(packed(closest, at::kInt)), taps(size) {
    checks.shape("first", first, {size});
    checks.that(weights.dim() == 2 && weights.size(0) == size && weights.size(1) > 0,
                "a table must have a row for each result");
    const Tensor starts = packed(first, at::kLong);
    const int64_t width = weights.size(1), *pixel = starts.const_data_ptr<int64_t>();
    double* row = weights.data_ptr<double>();
    for (int64_t i = 0; i < size; ++i, row += width) {
      int64_t begin = 0, end = width;
      while (end > 0 && row[end - 1] == 0) --end;
      while (begin < end && row[begin] == 0) ++begin;
      std::shift_left(row, row + end, begin);
      checks.that(begin == end || (pixel[i] + begin >= 0 && pixel[i] + end <= extent), "a table must stay on the map");
      taps[i] = {begin < end ? int32_t(pixel[i] + begin) : 0, int32_t(end - begin)};
    }
    if (!nearest.defined()) return;
    checks.shape("nearest", nearest, {size});
    checks.that(nearest.min().item<int64_t>() >= 0 && nearest.max().item<int64_t>() < extent,
                "nearest must stay on the map");
  }

  AxisTable table() {
    return {int32_t(taps.size()), int32_t(weights.size(1)), taps.data(), weights.data_ptr<double>(),
            nearest.defined() ? nearest.data_ptr<int32_t>() : nullptr};
  }

  Tensor weights, nearest;
  std::vector<geometry::TapRange> taps;
};

/// `input` and `output` are (N, C, D, H, W), and the lists are in that order. `result` is a SeparableJob::Result.
void apply(const Tensor& input, const Tensor& output, at::TensorList first, at::TensorList weights, int64_t result,
           double threshold, at::TensorList nearest) {
  using Result = SeparableJob::Result;
  const Checks checks("_apply_tables");
  checks.rank("input", input, 5, "(N, C, D, H, W)");
  checks.rank("output", output, 5, "(N, C, D, H, W)");
  checks.map_extents("input", input.sym_sizes().slice(2));
  checks.that(first.size() == 3 && weights.size() == 3 && nearest.size() == (Result(result) == Result::kLabels ? 3 : 0),
              "it takes three tables");
  checks.that(output.is_cpu() && output.size(0) == input.size(0) &&
                  output.size(1) == (Result(result) == Result::kBestClass ? 1 : input.size(1)),
              "output must have the images and channels of input");
  if (Result(result) >= Result::kCopies) checks.same_device_and_dtype("output", output, "input", input);
  if (!needs_values(output)) return;
  if (output.is_contiguous()) prefer_huge_pages(output.data_ptr(), output.nbytes());  // an adapter has just made it
  SeparableJob job{view_of(input), view_of(output), {}, Result(result), threshold, view_of(input).element};
  std::vector<OwnedTable> tables;
  tables.reserve(3);
  for (int axis = 0; axis < 3; ++axis)
    tables.emplace_back(checks, first[axis], weights[axis], nearest.empty() ? Tensor() : nearest[axis],
                        input.size(2 + axis), output.size(2 + axis));
  for (int axis = 0; axis < 3; ++axis) job.tables[axis] = tables[2 - axis].table();
  launch_on_cpu(job);
}

Tensor coefficients(const Tensor& map, int64_t padding, int64_t margin, int64_t filtered_axes, double fill) {
  Checks("_spline_coefficients")
      .that((map.dim() == 4 || map.dim() == 5) && map.numel() > 0 && margin >= 0, "it takes a picture or a volume");
  return Spline{Padding(padding), int(margin), int(filtered_axes)}.coefficients(map, {fill});
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  library.def("_taps_at(Tensor positions, int extent, bool is_spline, int padding) -> (Tensor, Tensor)", taps_at);
  library.def(
      "_apply_tables(Tensor input, Tensor(a!) output, Tensor[] first, Tensor[] weights, int result, float threshold, "
      "Tensor[] nearest) -> ()",
      apply);
  library.def("_spline_coefficients(Tensor map, int padding, int margin, int filtered_axes, float fill) -> Tensor",
              coefficients);
}

}  // namespace foveal::given_tables
