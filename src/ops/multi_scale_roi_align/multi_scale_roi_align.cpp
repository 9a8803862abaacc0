#include <foveal/multi_scale_roi_align.h>

#include <cmath>

#include "engines/regions/linear_passes.h"
#include "layer/autograd/form.h"
#include "layer/operator.h"
#include "layer/tensors.h"

namespace foveal {
namespace ops::multi_scale_roi_align {

using at::Tensor;
using c10::SymInt;

LinearRegions pyramid(const char* name, Regions regions, at::ArrayRef<double> scales, int64_t sampling_ratio,
                      int64_t canonical_scale, int64_t canonical_level) {
  const Checks checks(name);
  checks.that(!scales.empty(), "there must be at least one level, but scales holds 0");
  for (const double scale : scales) {
    checks.that(scale > 0 && std::isfinite(scale), "scales must be positive and finite, but holds ", scale);
  }
  checks.at_least("canonical_scale", canonical_scale, 1);
  const geometry::LevelRule rule{int32_t(scales.size()), int32_t(-std::log2(scales.front())),
                                 int32_t(-std::log2(scales.back())), canonical_scale, canonical_level};
  const Binning binning{.sampling_ratio = checked_sampling_ratio(checks, sampling_ratio), .level_rule = rule};
  return {checks, std::move(regions), scales.vec(), binning, "features"};
}

Tensor gather(at::TensorList features, const Tensor& rois, at::ArrayRef<double> scales, SymInt rows, SymInt columns,
              int64_t sampling_ratio, int64_t canonical_scale, int64_t canonical_level,
              const std::optional<Tensor>& directions, bool contiguous) {
  return pyramid("multi_scale_roi_align", {rois, rows, columns, directions}, scales, sampling_ratio, canonical_scale,
                 canonical_level)
      .gather(features, contiguous);
}

std::vector<Tensor> scatter(const Tensor& grad, const Tensor& rois, at::ArrayRef<double> scales, SymInt rows,
                            SymInt columns, SymInt batch_size, SymInt channels, c10::SymIntArrayRef heights,
                            c10::SymIntArrayRef widths, int64_t sampling_ratio, int64_t canonical_scale,
                            int64_t canonical_level, const c10::List<bool>& output_mask,
                            const c10::List<bool>& channels_last, const std::optional<Tensor>& directions) {
  const LinearRegions call = pyramid("multi_scale_roi_align_backward", {rois, rows, columns, directions}, scales,
                                     sampling_ratio, canonical_scale, canonical_level);
  for (const size_t length : {heights.size(), widths.size(), output_mask.size(), channels_last.size()}) {
    call.checks.that(length == scales.size(), "heights, widths, output_mask and channels_last must each hold ",
                     scales.size(), " levels, but one holds ", length);
  }
  std::vector<MapGradient> maps;
  maps.reserve(scales.size());
  for (size_t level = 0; level < scales.size(); ++level) {
    maps.push_back({{batch_size, channels, heights[level], widths[level]}, channels_last[level], output_mask[level]});
  }
  return call.scatter(grad, maps);
}

Tensor contract(const Tensor& grad, at::TensorList features, const Tensor& rois, at::ArrayRef<double> scales,
                SymInt rows, SymInt columns, int64_t sampling_ratio, int64_t canonical_scale, int64_t canonical_level,
                const std::optional<Tensor>& directions) {
  return pyramid("multi_scale_roi_align_backward_rois", {rois, rows, columns, directions}, scales, sampling_ratio,
                 canonical_scale, canonical_level)
      .contract(grad, features);
}

/// The arguments of the backward operator, for the wanted levels.
Call with_level_layouts(Call call, const Wanted& wanted) {
  if (call.has("output_mask")) return call;
  const c10::ArrayRef<Layout> levels = call.layouts("features");
  std::vector<SymInt> heights, widths;
  c10::List<bool> output_mask, channels_last;
  for (size_t level = 0; level < levels.size(); ++level) {
    heights.push_back(levels[level].sizes[2]);
    widths.push_back(levels[level].sizes[3]);
    output_mask.push_back(wanted.has("features", level));
    channels_last.push_back(call.keeps_channels_last(levels[level]));
  }
  call.set("batch_size", levels[0].sizes[0]);
  call.set("channels", levels[0].sizes[1]);
  call.set("heights", heights);
  call.set("widths", widths);
  call.set("output_mask", output_mask);
  call.set("channels_last", channels_last);
  return call;
}

/// When the backward operator is differentiated, levels that its output_mask omitted have N = 0. This replaces them
/// with full-size zeros.
Call with_whole_levels(const Call& call) {
  if (!call.has("output_mask") || !call.has("features")) return call;
  std::vector<Tensor> features = tensors_in(call["features"]);
  for (size_t level = 0; level < features.size(); ++level) {
    Layout layout(features[level]);
    layout.sizes[0] = call["batch_size"].toSymInt();
    if (!call["output_mask"].toBoolList()[level]) features[level] = layout.expanded_zeros();
  }
  return call.with("features", features);
}

Values partials(const Call& given, const Wanted& wanted) {
  const Call call = with_whole_levels(given);
  Values values;
  if (wanted.has(kOutput)) values.set(kOutput, invoke("foveal::multi_scale_roi_align", call)[0]);
  if (wanted.has("features")) {
    values.set("features", invoke("foveal::multi_scale_roi_align_backward", with_level_layouts(call, wanted))[0]);
  }
  if (wanted.has("rois")) values.set("rois", invoke("foveal::multi_scale_roi_align_backward_rois", call)[0]);
  return values;
}

/// Under autocast, the levels may differ in type. The result then has the first one's, as torchvision's has.
std::optional<at::ScalarType> widen_mixed_levels(std::span<c10::IValue> arguments, c10::DeviceType /*device*/) {
  const std::vector<Tensor> levels = arguments[0].toTensorVector();
  const auto differs = [&](const Tensor& level) { return level.defined() && level.dtype() != levels[0].dtype(); };
  if (std::ranges::none_of(levels, differs) || !levels[0].defined()) return std::nullopt;
  arguments[0] = c10::fmap(levels, widened);
  return levels[0].scalar_type();
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  const Form form{.factors = {kOutput, "features"}, .coordinates = "rois", .partials = partials};
  define<gather>(
      library, {.schema = "multi_scale_roi_align(Tensor[] features, Tensor rois, float[] scales, SymInt pooled_height, "
                          "SymInt pooled_width, int sampling_ratio, int canonical_scale, int canonical_level, "
                          "Tensor? directions=None, bool contiguous=False) -> Tensor",
                .rules = rules_of(form, {kOutput}),
                .autocast = widen_mixed_levels});
  define<scatter>(library, {"multi_scale_roi_align_backward(Tensor grad, Tensor rois, float[] scales, "
                            "SymInt pooled_height, SymInt pooled_width, SymInt batch_size, SymInt channels, "
                            "SymInt[] heights, SymInt[] widths, int sampling_ratio, int canonical_scale, "
                            "int canonical_level, bool[] output_mask, bool[] channels_last, Tensor? directions=None) "
                            "-> Tensor[]",
                            rules_of(form, {"features"})});
  define<contract>(library, {"multi_scale_roi_align_backward_rois(Tensor grad, Tensor[] features, Tensor rois, "
                             "float[] scales, SymInt pooled_height, SymInt pooled_width, int sampling_ratio, "
                             "int canonical_scale, int canonical_level, Tensor? directions=None) -> Tensor",
                             rules_of(form, {"rois"})});
}

}  // namespace ops::multi_scale_roi_align

at::Tensor multi_scale_roi_align(at::TensorList features, const at::Tensor& rois, at::ArrayRef<double> scales,
                                 int64_t pooled_height, int64_t pooled_width, int64_t sampling_ratio,
                                 int64_t canonical_scale, int64_t canonical_level) {
  return invoke_for_tensor("foveal::multi_scale_roi_align", features, rois, scales, pooled_height, pooled_width,
                           sampling_ratio, canonical_scale, canonical_level);
}

std::vector<at::Tensor> multi_scale_roi_align_backward(const at::Tensor& grad, const at::Tensor& rois,
                                                       at::ArrayRef<double> scales, int64_t pooled_height,
                                                       int64_t pooled_width, int64_t batch_size, int64_t channels,
                                                       at::IntArrayRef heights, at::IntArrayRef widths,
                                                       int64_t sampling_ratio, int64_t canonical_scale,
                                                       int64_t canonical_level, const std::vector<bool>& output_mask,
                                                       const std::vector<bool>& channels_last) {
  return invoke("foveal::multi_scale_roi_align_backward",
                {grad, rois, scales, pooled_height, pooled_width, batch_size, channels, heights, widths, sampling_ratio,
                 canonical_scale, canonical_level, output_mask, channels_last})[0]
      .toTensorVector();
}

at::Tensor multi_scale_roi_align_backward_rois(const at::Tensor& grad, at::TensorList features, const at::Tensor& rois,
                                               at::ArrayRef<double> scales, int64_t pooled_height, int64_t pooled_width,
                                               int64_t sampling_ratio, int64_t canonical_scale,
                                               int64_t canonical_level) {
  return invoke_for_tensor("foveal::multi_scale_roi_align_backward_rois", grad, features, rois, scales, pooled_height,
                           pooled_width, sampling_ratio, canonical_scale, canonical_level);
}

}  // namespace foveal
