// The private operators behind the adapter for torchvision's transforms. `fade.h` and `gemm_grid.h` say what they are
// for.
#include <torch/library.h>

#include "engines/points/sampling.h"
#include "layer/checks.h"
#include "layer/launch.h"
#include "layer/tensors.h"
#include "ops/warp/fade.h"
#include "ops/warp/gemm_grid.h"

namespace foveal {
namespace ops::as_torchvision {

using at::Tensor;

void check_warped(const Checks& checks, const Tensor& warped, at::ArrayRef<double> fill) {
  checks.rank("warped", warped, 4, "(N, C, H, W)");
  checks.picture("warped", warped);
  checks.that(fill.size() == 1 || std::ssize(fill) == warped.size(1),
              "fill must be one number, or one for each channel");
}

void fade(const Tensor& warped, const FadeJob& job) {
  if (warped.numel() == 0) return;
  const Device device = kernel_device(warped.device());
  backend_for(device) == Backend::kCuda ? call_backend(cuda::run<FadeJob>, "CUDA", job, device) : fade_on_cpu(job);
}

void fade_warp(const Tensor& warped, at::ArrayRef<double> numbers, int64_t height, int64_t width,
               at::ArrayRef<double> fill) {
  const Checks checks("_fade_warp_");
  checks.that(numbers.size() == 9, "matrix must hold 9 numbers, but holds ", numbers.size());
  check_warped(checks, warped, fill);
  const auto matrix =
      geometry::PixelMatrix<double, 2>::of(3, [&](int row, int column) { return numbers[3 * row + column]; });
  fade(warped, {view_of(warped), height, width, Fill::from(fill), {}, matrix});
}

void fade_flow_warp(const Tensor& warped, const Tensor& flow, at::ArrayRef<double> fill) {
  const Checks checks("_fade_flow_warp_");
  check_warped(checks, warped, fill);
  const int64_t height = warped.size(2), width = warped.size(3);
  checks.shape("flow", flow, {2, height, width});
  checks.floating("flow", flow);
  checks.same_device("flow", flow, "warped", warped);
  const Tensor moves = converted(flow, compute_type(warped));
  fade(warped, {view_of(warped), height, width, Fill::from(fill), view_of(moves)});
}

Tensor warp_nearest(const Tensor& input, at::ArrayRef<double> matrix, at::ArrayRef<double> origin, at::IntArrayRef size,
                    MaybeFill fill, bool fuses) {
  const Checks checks("_warp_nearest");
  checks.rank("input", input, 4, "(N, C, H, W)");
  checks.that(compute_type(input) == at::kFloat, "input must not be float64");
  checks.that(matrix.size() == 6 || matrix.size() == 9, "matrix must hold 6 or 9 numbers, but holds ", matrix.size());
  checks.that(origin.size() == 2, "origin must hold 2 numbers, but holds ", origin.size());
  checks.that(size.size() == 2 && std::min(size[0], size[1]) >= 1 && std::max(size[0], size[1]) < 1 << 22,
              "size must be two numbers in [1, 2^22), but is ", size);
  const std::optional<Tensor> no_directions;
  Sampling sampling(checks, input, /*mode=*/1, /*padding=*/0, geometry::Units::kEdges, fill, no_directions);
  sampling.set_points(input.sym_size(0), c10::fromIntArrayRefKnownNonNegative(size));
  Tensor output = sampling.allocate_samples(/*contiguous=*/true);
  if (!needs_values(output)) return output;
  sampling.run(output, {}, [&](const PointsJob& points) {
    GemmGridJob job{points, {float(origin[0]), float(origin[1])}, {}, matrix.size() == 9, fuses};
    for (size_t i = 0; i < matrix.size(); ++i) job.matrix[i / 3][i % 3] = float(matrix[i]);
    launch_on_cpu(job);
  });
  return output;
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  library.def(
      "_warp_nearest(Tensor input, float[] matrix, float[] origin, int[] size, float[]? fill, bool fuses) -> Tensor",
      torch::dispatch(c10::DispatchKey::CPU, warp_nearest));
  library.def("_fade_warp_(Tensor(a!) warped, float[] matrix, int height, int width, float[] fill) -> ()");
  library.def("_fade_flow_warp_(Tensor(a!) warped, Tensor flow, float[] fill) -> ()");
  for (const c10::DispatchKey key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    library.impl("_fade_warp_", torch::dispatch(key, fade_warp));
    library.impl("_fade_flow_warp_", torch::dispatch(key, fade_flow_warp));
  }
}

}  // namespace ops::as_torchvision

}  // namespace foveal
