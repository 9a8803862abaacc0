// The operator by which the adapters of SciPy and MONAI warp an array into one that they have made. It is for the CPU
// alone.
#include "engines/points/sampling.h"
#include "layer/launch.h"
#include "layer/operator.h"
#include "layer/tensors.h"
#include "ops/warp/array_job.h"

namespace foveal::ops::warp_arrays {

using at::Tensor;

/// `input` and `output` are (1, C, ...). In spline mode, `input` holds the coefficients. `points` is a matrix
/// (rank, rank + 1) if `first` is given, and otherwise the coordinates, (rank, points).
void sample(const Tensor& input, const Tensor& output, const Tensor& points, std::optional<int64_t> first, int64_t mode,
            int64_t padding, double fill, int64_t margin, bool cuts_off) {
  const Checks checks("warp");
  const int64_t rank = input.dim() - 2;
  checks.that((rank == 2 || rank == 3) && output.dim() == input.dim() && input.is_cpu() && output.is_cpu() &&
                  points.is_cpu() && input.size(0) == 1 && output.size(0) == 1 && output.size(1) == input.size(1) &&
                  output.numel() > 0,
              "input and output must be one picture or volume each, on the CPU");
  checks.map_extents("input", input.sym_sizes().slice(2));
  checks.map_extents("output", output.sym_sizes().slice(2));
  checks.shape("points", points, {rank, first ? rank + 1 : output.numel() / output.size(1)});
  checks.that(points.scalar_type() == at::kDouble || (!first && points.scalar_type() == at::kFloat),
              "points must be float64");
  if (mode == kNearestMode) checks.same_device_and_dtype("output", output, "input", input);
  const Interpolation options{mode == kNearestMode    ? 1
                              : mode == kBilinearMode ? 2
                                                      : 4,
                              geometry::Padding(padding), geometry::Units::kPixels, mode == kSplineMode};
  ArrayJob job{{false, options, view_of(input), view_of(output)},
               first ? View() : view_of(points),
               {},
               first.value_or(0),
               int(margin),
               cuts_off};
  if (fill != 0 && options.padding == geometry::Padding::kZeros) job.points.fill = Fill::from({&fill, 1});
  job.points.spares_memory = input.nbytes() > 1 << 20;
  for (int64_t i = 0; i < points.numel() && first; ++i)
    job.matrix[i / (rank + 1)][i % (rank + 1)] = points.accessor<double, 2>()[i / (rank + 1)][i % (rank + 1)];
  launch_on_cpu(job);
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  library.def(
      "_sample_array(Tensor input, Tensor(a!) output, Tensor points, int? first, int interpolation_mode, int "
      "padding_mode, "
      "float fill, int margin, bool cuts_off) -> ()",
      sample);
}

}  // namespace foveal::ops::warp_arrays
