#include <foveal/roi_align.h>

#include "core/dispatch/form.h"
#include "core/dispatch/operator.h"
#include "engines/regions/linear_passes.h"

namespace foveal {
namespace {

using at::Tensor;
using c10::SymInt;

LinearRegions aligning(const char* name, Regions regions, double spatial_scale, int64_t sampling_ratio, bool aligned) {
  const Checks checks(name);
  return {checks, std::move(regions), {spatial_scale}, {checked_sampling_ratio(checks, sampling_ratio), aligned}};
}

Tensor gather(const Tensor& input, const Tensor& rois, double spatial_scale, SymInt rows, SymInt columns,
              int64_t sampling_ratio, bool aligned, const std::optional<Tensor>& directions, bool contiguous) {
  return aligning("roi_align", {rois, rows, columns, directions}, spatial_scale, sampling_ratio, aligned)
      .gather(input, contiguous);
}

Tensor scatter(const Tensor& grad, const Tensor& rois, double spatial_scale, SymInt rows, SymInt columns,
               SymInt batch_size, SymInt channels, SymInt height, SymInt width, int64_t sampling_ratio, bool aligned,
               bool channels_last, const std::optional<Tensor>& directions) {
  return aligning("roi_align_backward", {rois, rows, columns, directions}, spatial_scale, sampling_ratio, aligned)
      .scatter(grad, MapGradient{{batch_size, channels, height, width}, channels_last})[0];
}

Tensor contract(const Tensor& grad, const Tensor& input, const Tensor& rois, double spatial_scale, SymInt rows,
                SymInt columns, int64_t sampling_ratio, bool aligned, const std::optional<Tensor>& directions) {
  return aligning("roi_align_backward_rois", {rois, rows, columns, directions}, spatial_scale, sampling_ratio, aligned)
      .contract(grad, input);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  const Form form = region_form("foveal::roi_align", "foveal::roi_align_backward", "foveal::roi_align_backward_rois");
  define<gather>(library, {"roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
                           "SymInt pooled_width, int sampling_ratio, bool aligned, Tensor? directions=None, "
                           "bool contiguous=False) -> Tensor",
                           rules_of(form, {kOutput})});
  define<scatter>(library, {"roi_align_backward(Tensor grad, Tensor rois, float spatial_scale, SymInt pooled_height, "
                            "SymInt pooled_width, SymInt batch_size, SymInt channels, SymInt height, SymInt width, "
                            "int sampling_ratio, bool aligned, bool channels_last=False, Tensor? directions=None) "
                            "-> Tensor",
                            rules_of(form, {"input"})});
  define<contract>(library, {"roi_align_backward_rois(Tensor grad, Tensor input, Tensor rois, float spatial_scale, "
                             "SymInt pooled_height, SymInt pooled_width, int sampling_ratio, bool aligned, "
                             "Tensor? directions=None) -> Tensor",
                             rules_of(form, {"rois"})});
}

at::Tensor roi_align(const at::Tensor& input, const at::Tensor& rois, double spatial_scale, int64_t pooled_height,
                     int64_t pooled_width, int64_t sampling_ratio, bool aligned) {
  return invoke_for_tensor("foveal::roi_align", input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio,
                           aligned);
}

at::Tensor roi_align_backward(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale,
                              int64_t pooled_height, int64_t pooled_width, int64_t batch_size, int64_t channels,
                              int64_t height, int64_t width, int64_t sampling_ratio, bool aligned, bool channels_last) {
  return invoke_for_tensor("foveal::roi_align_backward", grad, rois, spatial_scale, pooled_height, pooled_width,
                           batch_size, channels, height, width, sampling_ratio, aligned, channels_last);
}

at::Tensor roi_align_backward_rois(const at::Tensor& grad, const at::Tensor& input, const at::Tensor& rois,
                                   double spatial_scale, int64_t pooled_height, int64_t pooled_width,
                                   int64_t sampling_ratio, bool aligned) {
  return invoke_for_tensor("foveal::roi_align_backward_rois", grad, input, rois, spatial_scale, pooled_height,
                           pooled_width, sampling_ratio, aligned);
}

}  // namespace foveal
