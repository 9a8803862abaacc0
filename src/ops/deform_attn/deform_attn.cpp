#include <foveal/deform_attn.h>

#include "core/routes.h"
#include "engines/attention/attention.h"
#include "layer/autograd/form.h"
#include "layer/checks.h"
#include "layer/operator.h"
#include "layer/tensors.h"

namespace foveal {
namespace ops::deform_attn {

using at::Tensor;

using MaybeCounts = at::OptionalIntArrayRef;

/// A checked call.
class Attention {
 public:
  Attention(const Checks& checks, const Tensor& value, const Tensor& shapes, const Tensor& starts,
            const Tensor& locations, const Tensor& weights, const std::optional<Tensor>& directions,
            MaybeCounts points_per_level, bool is_discrete, bool propagates_nan)
      : call{value, locations, weights, directions, /*head_axis=*/2},
        counts_(points_per_level),
        is_discrete_(is_discrete),
        propagates_nan_(propagates_nan) {
    checks.rank("value", value, 4, "(N, pixels, heads, depth)");
    checks.floating("value", value);
    checks.rank("spatial_shapes", shapes, 2, "(levels, 2)");
    const c10::SymInt levels = shapes.sym_size(0);
    checks.shape("spatial_shapes", shapes, {levels, 2});
    checks.shape("level_start_index", starts, {levels});
    checks.integer("spatial_shapes", shapes);
    checks.integer("level_start_index", starts);
    checks.rank("sampling_locations", locations, counts_ ? 5 : 6,
                counts_ ? "(N, queries, heads, all points, 2) with points_per_level"
                        : "(N, queries, heads, levels, points, 2)");
    c10::SymDimVector sizes{value.sym_size(0), locations.sym_size(1), value.sym_size(2)};
    counts_ ? sizes.push_back(checked_total(checks, levels)) : sizes.append({levels, locations.sym_size(4)});
    sizes.push_back(2);
    checks.shape("sampling_locations", locations, sizes);
    checks.shape("attention_weights", weights, c10::SymIntArrayRef(sizes).slice(0, sizes.size() - 1));
    checks.real("sampling_locations", locations);
    checks.real("attention_weights", weights);
    checks.same_device("sampling_locations", locations, "value", value);
    checks.same_device("attention_weights", weights, "value", value);
    checks.directions(directions, "sampling_locations", locations);
    result_sizes = {sizes[0], sizes[1], sizes[2] * value.sym_size(3)};
    if (value.is_meta()) return;

    if (!shapes.is_cpu()) checks.same_device("spatial_shapes", shapes, "value", value);
    if (!starts.is_cpu()) checks.same_device("level_start_index", starts, "value", value);
    shapes_ = packed(shapes, at::kLong);
    starts_ = packed(starts, at::kLong);
    // A host-to-device copy cannot be captured in a CUDA graph, so the levels go in the kernel's arguments if they fit.
    const bool are_both_on_host = shapes.is_cpu() && starts.is_cpu();
    const bool fit = starts_.size(0) <= AttentionJob::kMostLevelsFromHost;
    is_on_host_ =
        are_both_on_host && (is_checked_on_host(value) || (fit && takes_route(Route::kLevelsAsArguments, true)));
    if (is_on_host_ || (are_both_on_host && !fit)) check_levels(checks);
  }

  AttentionJob operator()() {
    if (!is_on_host_) {
      for (Tensor* levels : {&shapes_, &starts_})
        *levels = levels->to(call.value.device(), at::kLong, /*non_blocking=*/true);
    }
    AttentionJob job{.kind = is_discrete_ ? AttentionJob::Locations::kDiscrete : AttentionJob::Locations::kFractions,
                     .has_levels_on_host = is_on_host_,
                     .levels = starts_.size(0),
                     .points = counts_ ? -1 : call.locations.size(4),
                     .shapes = shapes_.const_data_ptr<int64_t>(),
                     .starts = starts_.const_data_ptr<int64_t>(),
                     .propagates_nan = propagates_nan_};
    std::ranges::copy(counts_.value_or(at::IntArrayRef()), job.uneven_points);
    return job;
  }

  AttentionCall call;
  c10::SymDimVector result_sizes;

 private:
  int64_t checked_total(const Checks& checks, const c10::SymInt& levels) const {
    const at::IntArrayRef counts = counts_.value_or(at::IntArrayRef());
    checks.that(levels.sym_eq(std::ssize(counts)), "points_per_level must hold a count for each of the ", levels,
                " levels, but is ", counts);
    checks.that(std::ssize(counts) <= AttentionJob::kMostLevelsFromHost, "points_per_level must hold at most ",
                AttentionJob::kMostLevelsFromHost, " counts, but holds ", counts.size());
    for (const int64_t count : counts) {
      checks.that(count >= 0 && count <= INT32_MAX, "points_per_level must hold counts in [0, 2^31), but is ", counts);
    }
    return c10::sum_integers(counts);
  }

  void check_levels(const Checks& checks) const {
    const int64_t pixels = call.value.size(1);
    int64_t total = 0;
    for (int64_t level = 0; level < starts_.size(0); ++level) {
      const at::IntArrayRef shape(shapes_.const_data_ptr<int64_t>() + 2 * level, 2);
      const int64_t start = starts_.const_data_ptr<int64_t>()[level];
      checks.map_extents("each level in spatial_shapes", {shape[0], shape[1]});
      checks.that(start >= 0 && start <= pixels - shape[0] * shape[1], "level ", level, " must lie within value's ",
                  pixels, " pixels, but has spatial_shapes ", shape, " and level_start_index ", start);
      total = std::min(total + shape[0] * shape[1], INT64_MAX / 2);
    }
    checks.that(total == pixels, "spatial_shapes must add up to value's ", pixels, " pixels, but add up to ", total);
  }

  MaybeCounts counts_;
  bool is_discrete_, propagates_nan_;
  Tensor shapes_, starts_;
  bool is_on_host_ = false;
};

/// `value` is (N, pixels, heads, depth), `shapes` is (levels, 2), and `starts` is (levels). `weights` is
/// (N, queries, heads, levels, points), and `locations` adds a last axis of size 2. `points_per_level` merges the axes
/// of levels and points. Returns (N, queries, heads * depth).
Tensor forward(const Tensor& value, const Tensor& shapes, const Tensor& starts, const Tensor& locations,
               const Tensor& weights, const std::optional<Tensor>& directions, MaybeCounts points_per_level,
               bool discrete, bool propagate_nan) {
  Attention attention(Checks("deform_attn"), value, shapes, starts, locations, weights, directions, points_per_level,
                      discrete, propagate_nan);
  return attention.call.forward(attention.result_sizes, attention);
}

std::tuple<Tensor, Tensor, Tensor> backward(const Tensor& grad, const Tensor& value, const Tensor& shapes,
                                            const Tensor& starts, const Tensor& locations, const Tensor& weights,
                                            const c10::List<bool>& output_mask, const std::optional<Tensor>& directions,
                                            MaybeCounts points_per_level, bool discrete, bool propagate_nan) {
  const Checks checks("deform_attn_backward");
  Attention attention(checks, value, shapes, starts, locations, weights, directions, points_per_level, discrete,
                      propagate_nan);
  checks.shape("grad", grad, attention.result_sizes);
  checks.same_device_and_dtype("grad", grad, "value", value);
  checks.output_mask(output_mask, 3);
  return attention.call.backward(grad, output_mask, attention);
}

Values partials(Call&& call, const Wanted& wanted) {
  return fused_partials("foveal::deform_attn", "foveal::deform_attn_backward",
                        {"value", "sampling_locations", "attention_weights"}, std::move(call), wanted);
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  const Form form{
      .factors = {kOutput, "value", "attention_weights"}, .coordinates = "sampling_locations", .partials = partials};
  define<forward>(library, {"deform_attn(Tensor value, Tensor spatial_shapes, Tensor level_start_index, "
                            "Tensor sampling_locations, Tensor attention_weights, Tensor? directions=None, "
                            "int[]? points_per_level=None, bool discrete=False, bool propagate_nan=True) -> Tensor",
                            rules_of(form, {kOutput})});
  define<backward>(library, {"deform_attn_backward(Tensor grad, Tensor value, Tensor spatial_shapes, "
                             "Tensor level_start_index, Tensor sampling_locations, Tensor attention_weights, "
                             "bool[] output_mask, Tensor? directions=None, int[]? points_per_level=None, "
                             "bool discrete=False, bool propagate_nan=True) -> (Tensor, Tensor, Tensor)",
                             rules_of(form, {"value", "sampling_locations", "attention_weights"})});
}

}  // namespace ops::deform_attn

at::Tensor deform_attn(const at::Tensor& value, const at::Tensor& spatial_shapes, const at::Tensor& level_start_index,
                       const at::Tensor& sampling_locations, const at::Tensor& attention_weights,
                       at::OptionalIntArrayRef points_per_level, bool discrete) {
  return invoke_for_tensor("foveal::deform_attn", value, spatial_shapes, level_start_index, sampling_locations,
                           attention_weights, c10::IValue(), points_per_level, discrete);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> deform_attn_backward(
    const at::Tensor& grad, const at::Tensor& value, const at::Tensor& spatial_shapes,
    const at::Tensor& level_start_index, const at::Tensor& sampling_locations, const at::Tensor& attention_weights,
    std::array<bool, 3> output_mask, at::OptionalIntArrayRef points_per_level, bool discrete) {
  return invoke_for_tensors<3>("foveal::deform_attn_backward", grad, value, spatial_shapes, level_start_index,
                               sampling_locations, attention_weights, output_mask, c10::IValue(), points_per_level,
                               discrete);
}

}  // namespace foveal
