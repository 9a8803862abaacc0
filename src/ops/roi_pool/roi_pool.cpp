#include <foveal/roi_pool.h>

#include <ATen/ops/aminmax.h>

#include <limits>

#include "engines/regions/arguments.h"
#include "engines/regions/bin_tiles.h"
#include "layer/autograd/form.h"
#include "layer/launch.h"
#include "layer/operator.h"
#include "layer/tensors.h"
#include "ops/roi_pool/job.h"

namespace foveal {
namespace ops::roi_pool {

using at::Tensor;
using c10::SymInt;

std::tuple<Tensor, Tensor> pool(const Tensor& input, const Regions& regions, double spatial_scale, bool contiguous,
                                bool has_argmax, bool rounds_corners = true) {
  const Checks checks("roi_pool");
  check_feature_map(checks, "input", input);
  checks.floating("input", input);
  check_spatial_scale(checks, spatial_scale);
  regions.check(checks, "input", input);
  const Tensor rois = regions.packed_rois(checks, input, input.sym_size(0));
  const c10::SymDimVector sizes = regions.result_sizes(input.sym_size(1));
  const Tensor output = allocate(sizes, input.options(), keeps_channels_last(input, contiguous));
  Tensor argmax;
  if (has_argmax) {
    const bool fits = input.sym_size(2) * input.sym_size(3) <= std::numeric_limits<int32_t>::max();
    argmax =
        allocate(sizes, input.options().dtype(fits ? at::kInt : at::kLong), keeps_channels_last(input, contiguous));
  }
  if (!needs_values(output)) return {output, argmax};
  for_each_tile(output, [&](const BinTile& tile) {
    launch(input.device(), RoiPoolJob{{view_of(input), spatial_scale},
                                      view_of(rois),
                                      tile.of(view_of(output)),
                                      tile.of(view_of(argmax)),
                                      rounds_corners,
                                      tile});
  });
  return {output, argmax};
}

std::tuple<Tensor, Tensor> with_argmax(const Tensor& input, const Tensor& rois, double spatial_scale, SymInt rows,
                                       SymInt columns, bool contiguous) {
  return pool(input, {rois, rows, columns}, spatial_scale, contiguous, /*has_argmax=*/true);
}

Tensor without_argmax(const Tensor& input, const Tensor& rois, double spatial_scale, SymInt rows, SymInt columns,
                      bool contiguous) {
  return std::get<0>(pool(input, {rois, rows, columns}, spatial_scale, contiguous, /*has_argmax=*/false));
}

/// With mmcv's bins, for its adapter. Its backward pass is the usual one.
std::tuple<Tensor, Tensor> unrounded(const Tensor& input, const Tensor& rois, double spatial_scale, SymInt rows,
                                     SymInt columns) {
  return pool(input, {rois, rows, columns}, spatial_scale, /*contiguous=*/true, /*has_argmax=*/true,
              /*rounds_corners=*/false);
}

void check_argmax(const Checks& checks, const Tensor& argmax, const Regions& regions, c10::SymIntArrayRef map_sizes) {
  checks.shape("argmax", argmax, regions.result_sizes(map_sizes[1]));
  checks.same_device("argmax", argmax, "rois", regions.rois);
  checks.that(argmax.scalar_type() == at::kInt || argmax.scalar_type() == at::kLong,
              "argmax must be int32 or int64, but is ", argmax.scalar_type());
  if (!is_checked_on_host(argmax) || argmax.numel() == 0) return;
  const auto [lowest, highest] = at::aminmax(is_channels_last(argmax) ? argmax.permute({0, 2, 3, 1}) : argmax);
  const int64_t pixels = (map_sizes[2] * map_sizes[3]).expect_int();
  for (const int64_t pixel : {lowest.item<int64_t>(), highest.item<int64_t>()}) {
    checks.that(pixel >= -1 && pixel < pixels, "argmax must be in [-1, ", pixels, "), but holds ", pixel);
  }
}

Tensor gather(const Tensor& input, const Tensor& rois, const Tensor& argmax) {
  const Checks checks("roi_pool_at");
  check_feature_map(checks, "input", input);
  checks.floating("input", input);
  checks.rank("argmax", argmax, 4, "(K, C, PH, PW)");
  const Regions regions{rois, argmax.sym_size(2), argmax.sym_size(3)};
  regions.check(checks, "input", input);
  check_argmax(checks, argmax, regions, input.sym_sizes());
  const Tensor boxes = regions.packed_rois(checks, input, input.sym_size(0));
  Tensor output = allocate(argmax.sym_sizes(), input.options(), is_channels_last(input));
  if (needs_values(output)) {
    launch(input.device(), ArgmaxJob{false, view_of(input), view_of(boxes), view_of(output), view_of(argmax)});
  }
  return output;
}

Tensor scatter(const Tensor& grad, const Tensor& rois, const Tensor& argmax, double /*spatial_scale*/, SymInt rows,
               SymInt columns, SymInt batch_size, SymInt channels, SymInt height, SymInt width, bool channels_last) {
  const Checks checks("roi_pool_backward");
  const Regions regions{rois, rows, columns};
  const c10::SymDimVector sizes{batch_size, channels, height, width};
  check_map_sizes(checks, sizes);
  regions.check(checks, "grad", grad);
  check_grad(checks, grad, regions.result_sizes(channels));
  check_argmax(checks, argmax, regions, sizes);
  const Tensor boxes = regions.packed_rois(checks, grad, batch_size);
  Tensor grad_input = allocate_map_gradient(sizes, grad, channels_last);
  if (needs_values(grad_input)) {
    launch(grad.device(), ArgmaxJob{true, view_of(grad_input), view_of(boxes), view_of(grad), view_of(argmax)});
  }
  return grad_input;
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  offer_for_torchvision("roi_pool");
  const Form form = region_form("foveal::roi_pool_at", "foveal::roi_pool_backward");
  define<with_argmax>(library, {"roi_pool(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
                                "SymInt pooled_width, bool contiguous=False) -> (Tensor, Tensor)",
                                rules_of(form, {kOutput, "argmax"})});
  define<without_argmax>(library,
                         {.schema = "roi_pool_values(Tensor input, Tensor rois, float spatial_scale, "
                                    "SymInt pooled_height, SymInt pooled_width, bool contiguous=False) -> Tensor",
                          .differentiable_twin = "foveal::roi_pool"});
  define<unrounded>(library, {"_unrounded_roi_pool(Tensor input, Tensor rois, float spatial_scale, "
                              "SymInt pooled_height, SymInt pooled_width) -> (Tensor, Tensor)",
                              rules_of(form, {kOutput, "argmax"})});
  define<gather>(library,
                 {"roi_pool_at(Tensor input, Tensor rois, Tensor argmax) -> Tensor", rules_of(form, {kOutput})});
  define<scatter>(library, {"roi_pool_backward(Tensor grad, Tensor rois, Tensor argmax, float spatial_scale, "
                            "SymInt pooled_height, SymInt pooled_width, SymInt batch_size, SymInt channels, "
                            "SymInt height, SymInt width, bool channels_last=False) -> Tensor",
                            rules_of(form, {"input"})});
}

}  // namespace ops::roi_pool

std::tuple<at::Tensor, at::Tensor> roi_pool(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                                            int64_t pooled_height, int64_t pooled_width) {
  return invoke_for_tensors<2>("foveal::roi_pool", input, rois, spatial_scale, pooled_height, pooled_width);
}

at::Tensor roi_pool_values(const at::Tensor& input, const at::Tensor& rois, double spatial_scale, int64_t pooled_height,
                           int64_t pooled_width) {
  return invoke_for_tensor("foveal::roi_pool_values", input, rois, spatial_scale, pooled_height, pooled_width);
}

at::Tensor roi_pool_backward(const at::Tensor& grad, const at::Tensor& rois, const at::Tensor& argmax,
                             double spatial_scale, int64_t pooled_height, int64_t pooled_width, int64_t batch_size,
                             int64_t channels, int64_t height, int64_t width, bool channels_last) {
  return invoke_for_tensor("foveal::roi_pool_backward", grad, rois, argmax, spatial_scale, pooled_height, pooled_width,
                           batch_size, channels, height, width, channels_last);
}

at::Tensor roi_pool_at(const at::Tensor& input, const at::Tensor& rois, const at::Tensor& argmax) {
  return invoke_for_tensor("foveal::roi_pool_at", input, rois, argmax);
}

}  // namespace foveal
