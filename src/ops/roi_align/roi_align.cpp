#include <foveal/roi_align.h>

#include "dispatch/form.h"
#include "dispatch/launch.h"
#include "dispatch/operator.h"
#include "dispatch/tensors.h"
#include "ops/regions.h"

namespace foveal {
namespace {

using c10::SymInt;

/// The arguments that the three operators share.
struct Sampling {
  void check(const char* features_name, const at::Tensor& features) const {
    regions.check(checks, features_name, features);
    check_spatial_scale(checks, spatial_scale);
    checked_sampling_ratio(checks, sampling_ratio);
  }

  void check_grad(const at::Tensor& grad, const SymInt& channels) const {
    checks.shape("grad", grad, regions.result_sizes(channels));
    checks.floating("grad", grad);
  }

  void run(Pass pass, const at::Tensor& map, const at::Tensor& samples, const at::Tensor& result) const {
    const at::Tensor rois = regions.packed_rois(checks, map, map.sym_size(0));
    if (!needs_values(result)) return;
    const at::Tensor directions = packed(regions.directions, rois.scalar_type());
    launch(map.device(), RoiAlignJob{.pass = pass,
                                     .levels = {{view_of(map), spatial_scale}},
                                     .level_of_box = nullptr,
                                     .rois = view_of(rois),
                                     .directions = view_of(directions),
                                     .samples = view_of(samples),
                                     .rois_gradient = pass == Pass::kContract ? view_of(result) : View{},
                                     .sampling_ratio = checked_sampling_ratio(checks, sampling_ratio),
                                     .aligned = aligned});
  }

  Checks checks;
  Regions regions;
  double spatial_scale;
  int64_t sampling_ratio;
  bool aligned;
};

at::Tensor gather(const at::Tensor& input, const at::Tensor& rois, double spatial_scale, SymInt pooled_height,
                  SymInt pooled_width, int64_t sampling_ratio, bool aligned,
                  const std::optional<at::Tensor>& directions) {
  const Sampling sampling{
      Checks("roi_align"), {rois, pooled_height, pooled_width, directions}, spatial_scale, sampling_ratio, aligned};
  check_feature_map(sampling.checks, "input", input);
  sampling.check("input", input);
  at::Tensor output =
      allocate(sampling.regions.result_sizes(input.sym_size(1)), input.options(), is_channels_last(input));
  sampling.run(Pass::kGather, input, output, output);
  return output;
}

at::Tensor scatter(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale, SymInt pooled_height,
                   SymInt pooled_width, SymInt batch_size, SymInt channels, SymInt height, SymInt width,
                   int64_t sampling_ratio, bool aligned, bool channels_last,
                   const std::optional<at::Tensor>& directions) {
  const Sampling sampling{Checks("roi_align_backward"),
                          {rois, pooled_height, pooled_width, directions},
                          spatial_scale,
                          sampling_ratio,
                          aligned};
  const c10::SymDimVector sizes{batch_size, channels, height, width};
  check_map_sizes(sampling.checks, sizes);
  sampling.check("grad", grad);
  sampling.check_grad(grad, channels);
  at::Tensor grad_input = allocate(sizes, grad.options(), channels_last);
  sampling.run(Pass::kScatter, grad_input, grad, grad_input);
  return grad_input;
}

at::Tensor contract(const at::Tensor& grad, const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                    SymInt pooled_height, SymInt pooled_width, int64_t sampling_ratio, bool aligned,
                    const std::optional<at::Tensor>& directions) {
  const Sampling sampling{Checks("roi_align_backward_rois"),
                          {rois, pooled_height, pooled_width, directions},
                          spatial_scale,
                          sampling_ratio,
                          aligned};
  check_feature_map(sampling.checks, "input", input);
  sampling.check("input", input);
  sampling.check_grad(grad, input.sym_size(1));
  sampling.checks.same_kind("grad", grad, "input", input);
  const at::Tensor grad_rois = allocate(rois.sym_sizes(), input.options().dtype(compute_type(input)));
  sampling.run(Pass::kContract, input, grad, grad_rois);
  return grad_rois.to(gradient_type(rois, input));
}

Values partials(const Call& call, const Wanted& wanted) {
  Values values;
  if (wanted.has("grad")) values.set("grad", invoke("foveal::roi_align", call)[0]);
  if (wanted.has("input")) values.set("input", invoke("foveal::roi_align_backward", with_input_layout(call))[0]);
  if (wanted.has("rois")) values.set("rois", invoke("foveal::roi_align_backward_rois", call)[0]);
  return values;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  const Form form{.factors = {"grad", "input"}, .coordinates = "rois", .partials = partials};
  define<gather>(library, {"roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
                           "SymInt pooled_width, int sampling_ratio, bool aligned, Tensor? directions=None) -> Tensor",
                           rules_of(form, {"grad"})});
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
