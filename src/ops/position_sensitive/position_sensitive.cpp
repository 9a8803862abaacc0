#include <foveal/position_sensitive.h>

#include <ATen/ops/arange.h>

#include "engines/regions/linear_passes.h"
#include "layer/autograd/form.h"
#include "layer/operator.h"

namespace foveal {
namespace ops::position_sensitive {

using at::Tensor;
using c10::SymInt;

LinearRegions aligning(const char* name, Regions regions, double spatial_scale, int64_t sampling_ratio) {
  const Checks checks(name);
  const int32_t ratio = checked_sampling_ratio(checks, sampling_ratio);
  return {checks,
          std::move(regions),
          {spatial_scale},
          {.sampling_ratio = ratio, .aligned = true, .is_position_sensitive = true}};
}

LinearRegions pooling(const char* name, Regions regions, double spatial_scale) {
  return {Checks(name), std::move(regions), {spatial_scale}, {.averages_pixels = true, .is_position_sensitive = true}};
}

/// Adds the channel mapping output. It is the same for all boxes, so it is an expanded view.
std::tuple<Tensor, Tensor> with_channel_mapping(const Tensor& output, const Tensor& input) {
  const Tensor channels = at::arange(input.sym_size(1), output.options().dtype(at::kInt));
  return {output, channels.view_symint(output.sym_sizes().slice(1)).expand_symint(output.sym_sizes())};
}

std::tuple<Tensor, Tensor> align_gather(const Tensor& input, const Tensor& rois, double spatial_scale, SymInt rows,
                                        SymInt columns, int64_t sampling_ratio, const std::optional<Tensor>& directions,
                                        bool contiguous) {
  return with_channel_mapping(aligning("ps_roi_align", {rois, rows, columns, directions}, spatial_scale, sampling_ratio)
                                  .gather(input, contiguous),
                              input);
}

Tensor align_scatter(const Tensor& grad, const Tensor& rois, double spatial_scale, SymInt rows, SymInt columns,
                     int64_t sampling_ratio, SymInt batch_size, SymInt channels, SymInt height, SymInt width,
                     bool channels_last, const std::optional<Tensor>& directions) {
  return aligning("ps_roi_align_backward", {rois, rows, columns, directions}, spatial_scale, sampling_ratio)
      .scatter(grad, MapGradient{{batch_size, channels, height, width}, channels_last})[0];
}

Tensor align_contract(const Tensor& grad, const Tensor& input, const Tensor& rois, double spatial_scale, SymInt rows,
                      SymInt columns, int64_t sampling_ratio, const std::optional<Tensor>& directions) {
  return aligning("ps_roi_align_backward_rois", {rois, rows, columns, directions}, spatial_scale, sampling_ratio)
      .contract(grad, input);
}

std::tuple<Tensor, Tensor> pool_gather(const Tensor& input, const Tensor& rois, double spatial_scale, SymInt rows,
                                       SymInt columns, bool contiguous) {
  return with_channel_mapping(pooling("ps_roi_pool", {rois, rows, columns}, spatial_scale).gather(input, contiguous),
                              input);
}

Tensor pool_scatter(const Tensor& grad, const Tensor& rois, double spatial_scale, SymInt rows, SymInt columns,
                    SymInt batch_size, SymInt channels, SymInt height, SymInt width, bool channels_last) {
  return pooling("ps_roi_pool_backward", {rois, rows, columns}, spatial_scale)
      .scatter(grad, MapGradient{{batch_size, channels, height, width}, channels_last})[0];
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  offer_for_torchvision("ps_roi_align");
  offer_for_torchvision("ps_roi_pool");
  const Form align =
      region_form("foveal::ps_roi_align", "foveal::ps_roi_align_backward", "foveal::ps_roi_align_backward_rois");
  define<align_gather>(library,
                       {"ps_roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
                        "SymInt pooled_width, int sampling_ratio, Tensor? directions=None, bool contiguous=False) "
                        "-> (Tensor, Tensor)",
                        rules_of(align, {kOutput, kUnusedResult})});
  define<align_scatter>(library, {"ps_roi_align_backward(Tensor grad, Tensor rois, float spatial_scale, "
                                  "SymInt pooled_height, SymInt pooled_width, int sampling_ratio, SymInt batch_size, "
                                  "SymInt channels, SymInt height, SymInt width, bool channels_last=False, "
                                  "Tensor? directions=None) -> Tensor",
                                  rules_of(align, {"input"})});
  define<align_contract>(library,
                         {"ps_roi_align_backward_rois(Tensor grad, Tensor input, Tensor rois, "
                          "float spatial_scale, SymInt pooled_height, SymInt pooled_width, int sampling_ratio, "
                          "Tensor? directions=None) -> Tensor",
                          rules_of(align, {"rois"})});

  const Form pool = region_form("foveal::ps_roi_pool", "foveal::ps_roi_pool_backward");
  define<pool_gather>(library, {"ps_roi_pool(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
                                "SymInt pooled_width, bool contiguous=False) -> (Tensor, Tensor)",
                                rules_of(pool, {kOutput, kUnusedResult})});
  define<pool_scatter>(library, {"ps_roi_pool_backward(Tensor grad, Tensor rois, float spatial_scale, "
                                 "SymInt pooled_height, SymInt pooled_width, SymInt batch_size, SymInt channels, "
                                 "SymInt height, SymInt width, bool channels_last=False) -> Tensor",
                                 rules_of(pool, {"input"})});
}

}  // namespace ops::position_sensitive

std::tuple<at::Tensor, at::Tensor> ps_roi_align(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                                                int64_t pooled_height, int64_t pooled_width, int64_t sampling_ratio) {
  return invoke_for_tensors<2>("foveal::ps_roi_align", input, rois, spatial_scale, pooled_height, pooled_width,
                               sampling_ratio);
}

at::Tensor ps_roi_align_backward(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale,
                                 int64_t pooled_height, int64_t pooled_width, int64_t sampling_ratio,
                                 int64_t batch_size, int64_t channels, int64_t height, int64_t width,
                                 bool channels_last) {
  return invoke_for_tensor("foveal::ps_roi_align_backward", grad, rois, spatial_scale, pooled_height, pooled_width,
                           sampling_ratio, batch_size, channels, height, width, channels_last);
}

at::Tensor ps_roi_align_backward_rois(const at::Tensor& grad, const at::Tensor& input, const at::Tensor& rois,
                                      double spatial_scale, int64_t pooled_height, int64_t pooled_width,
                                      int64_t sampling_ratio) {
  return invoke_for_tensor("foveal::ps_roi_align_backward_rois", grad, input, rois, spatial_scale, pooled_height,
                           pooled_width, sampling_ratio);
}

std::tuple<at::Tensor, at::Tensor> ps_roi_pool(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                                               int64_t pooled_height, int64_t pooled_width) {
  return invoke_for_tensors<2>("foveal::ps_roi_pool", input, rois, spatial_scale, pooled_height, pooled_width);
}

at::Tensor ps_roi_pool_backward(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale,
                                int64_t pooled_height, int64_t pooled_width, int64_t batch_size, int64_t channels,
                                int64_t height, int64_t width, bool channels_last) {
  return invoke_for_tensor("foveal::ps_roi_pool_backward", grad, rois, spatial_scale, pooled_height, pooled_width,
                           batch_size, channels, height, width, channels_last);
}

}  // namespace foveal
