// The two private operators behind the adapter for torchvision's transforms. `fade.h` says what they are for.
#include <torch/library.h>

#include "core/dispatch/checks.h"
#include "core/tensor_view.h"
#include "ops/warp/fade.h"

namespace foveal {
namespace {

using at::Tensor;

void check_warped(const Checks& checks, const Tensor& warped, at::ArrayRef<double> fill) {
  checks.rank("warped", warped, 4, "(N, C, H, W)");
  checks.picture("warped", warped);
  checks.that(fill.size() == 1 || std::ssize(fill) == warped.size(1),
              "fill must be one number, or one for each channel");
}

void fade_warp(const Tensor& warped, at::ArrayRef<double> numbers, int64_t height, int64_t width,
               at::ArrayRef<double> fill) {
  const Checks checks("_fade_warp_");
  checks.that(numbers.size() == 9, "matrix must hold 9 numbers, but holds ", numbers.size());
  check_warped(checks, warped, fill);
  if (warped.numel() == 0) return;
  const auto matrix =
      geometry::PixelMatrix<double, 2>::of(3, [&](int row, int column) { return numbers[3 * row + column]; });
  cpu::fade_warp({view_of(warped), height, width, fill}, matrix);
}

void fade_flow_warp(const Tensor& warped, const Tensor& flow, at::ArrayRef<double> fill) {
  const Checks checks("_fade_flow_warp_");
  check_warped(checks, warped, fill);
  const int64_t height = warped.size(2), width = warped.size(3);
  checks.shape("flow", flow, {2, height, width});
  checks.that(flow.scalar_type() == at::kFloat || flow.scalar_type() == at::kDouble, "flow must be float32 or float64");
  if (warped.numel() == 0) return;
  cpu::fade_flow_warp({view_of(warped), height, width, fill}, view_of(flow));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  library.def("_fade_warp_(Tensor(a!) warped, float[] matrix, int height, int width, float[] fill) -> ()",
              torch::dispatch(c10::DispatchKey::CPU, fade_warp));
  library.def("_fade_flow_warp_(Tensor(a!) warped, Tensor flow, float[] fill) -> ()",
              torch::dispatch(c10::DispatchKey::CPU, fade_flow_warp));
}

}  // namespace foveal
