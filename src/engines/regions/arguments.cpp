#include "engines/regions/arguments.h"

#include <cmath>

#include "geometry/sampled_bins.h"
#include "layer/operator.h"
#include "layer/tensors.h"

namespace foveal {
namespace {

/// Adds the sizes and the memory format that the backward operator takes as arguments.
Call& with_layouts(Call& call) {
  const Layout &input = call.layout("input"), &grad = call.layout(kOutput);
  call.set("channels_last", call.keeps_channels_last(input));
  call.set("batch_size", input.sizes[0]);
  call.set("channels", input.sizes[1]);
  if (input.sizes.size() == 5) call.set("depth", input.sizes[2]);
  call.set("height", input.sizes.end()[-2]);
  call.set("width", input.sizes.back());
  if (!call.has("spatial_scale")) {  // roi_pool_at has none of these, and its transpose does not read the scale
    call.set("spatial_scale", 1.0);
    call.set("pooled_height", grad.sizes[2]);
    call.set("pooled_width", grad.sizes[3]);
  }
  return call;
}

void check_extents(const Checks& checks, const char* name, c10::SymIntArrayRef extents) {
  checks.map_extents(name, extents);
  if (extents.size() == 2) return;
  const int64_t rows = extents[0].maybe_as_int().value_or(1) * extents[1].maybe_as_int().value_or(1);
  checks.that(rows < INT32_MAX - 255, name, "'s depth times its height must be below 2^31, but its sizes are ",
              extents);
}

}  // namespace

void Regions::check(const Checks& checks, const char* features_name, const at::Tensor& features) const {
  const char* shape = is_rotated ? "(K, 6)" : (pooled_depth ? "(K, 7)" : "(K, 5)");
  checks.rank("rois", rois, 2, shape);
  checks.that(rois.sym_size(1).sym_eq(is_rotated ? 6 : 1 + 2 * rank()), "rois must have the shape ", shape,
              ", with the batch index first, but has ", rois.sym_sizes());
  checks.real("rois", rois);
  checks.same_device("rois", rois, features_name, features);
  checks.directions(directions, "rois", rois);
  if (is_rotated) checks.few_directions(directions);
  if (pooled_depth) checks.at_least("output_size (pooled_depth)", *pooled_depth, 1);
  checks.that(pooled_height.sym_ge(1).sym_and(pooled_width.sym_ge(1)),
              "output_size (pooled_height, pooled_width) must be at least 1, but is (", pooled_height, ", ",
              pooled_width, ")");
}

at::Tensor Regions::packed_rois(const Checks& checks, const at::Tensor& features, const c10::SymInt& batch_size) const {
  if (rois.is_meta()) return rois;
  at::Tensor result = packed(rois, compute_type(features));
  if (!is_checked_on_host(result)) return result;
  const int64_t images = batch_size.expect_int();
  const View view = view_of(result);
  dispatch_compute_type(view.element, [&]<typename T>(T) {
    for (int64_t row = 0; row < view.size[0]; ++row) {
      const geometry::BatchIndex index{view.as<T>()[row * view.size[1]]};
      checks.is_safe(index.is_in_batch(images), "the batch index in row ", row, " of rois must be in [0, ", images,
                     "), but is ", index.value);
    }
  });
  return result;
}

c10::SymDimVector Regions::result_sizes(const c10::SymInt& channels) const {
  if (pooled_depth) return {rois.sym_size(0), channels, *pooled_depth, pooled_height, pooled_width};
  return {rois.sym_size(0), channels, pooled_height, pooled_width};
}

void check_feature_map(const Checks& checks, const char* name, const at::Tensor& map, int64_t rank) {
  checks.rank(name, map, 2 + rank, rank == 2 ? "(N, C, H, W)" : "(N, C, D, H, W)");
  checks.picture(name, map);
  check_extents(checks, name, map.sym_sizes().slice(2));
}

void check_map_sizes(const Checks& checks, c10::SymIntArrayRef sizes) {
  checks.at_least("batch_size", sizes[0], 0);
  checks.at_least("channels", sizes[1], 0);
  check_extents(checks, sizes.size() == 4 ? "the input (height, width)" : "the input (depth, height, width)",
                sizes.slice(2));
}

void check_spatial_scale(const Checks& checks, double spatial_scale) {
  checks.that(std::isfinite(spatial_scale), "spatial_scale must be finite, but is ", spatial_scale);
}

int32_t checked_sampling_ratio(const Checks& checks, int64_t sampling_ratio) {
  constexpr int64_t kMaximum = geometry::AlignAxis<float>::kMaxSamplingRatio;
  checks.that(sampling_ratio <= kMaximum, "sampling_ratio must be at most ", kMaximum, ", but is ", sampling_ratio);
  return int32_t(std::max<int64_t>(sampling_ratio, 0));
}

void check_grad(const Checks& checks, const at::Tensor& grad, c10::SymIntArrayRef sizes) {
  checks.shape("grad", grad, sizes);
  checks.floating("grad", grad);
}

Form region_form(const std::string& gather, const std::string& scatter, const std::string& contract) {
  const auto partials = [=](Call&& call, const Wanted& wanted) {
    Values values;
    if (wanted.has(kOutput)) values.set(kOutput, invoke(gather.c_str(), call)[0]);
    if (wanted.has("input")) values.set("input", invoke(scatter.c_str(), with_layouts(call))[0]);
    if (wanted.has("rois")) values.set("rois", invoke(contract.c_str(), call)[0]);
    return values;
  };
  return {.factors = {kOutput, "input"},
          .coordinates = "rois",
          .partials = partials,
          .is_piecewise_constant = contract.empty()};
}

}  // namespace foveal
