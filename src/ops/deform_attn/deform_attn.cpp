#include <foveal/deform_attn.h>

#include "core/dispatch/checks.h"
#include "core/dispatch/form.h"
#include "core/dispatch/operator.h"
#include "core/dispatch/tensors.h"
#include "core/launch.h"
#include "core/routes.h"
#include "ops/deform_attn/job.h"

namespace foveal {
namespace {

using at::Tensor;

/// A checked call.
class Attention {
 public:
  Attention(const Checks& checks, const Tensor& value, const Tensor& shapes, const Tensor& starts,
            const Tensor& locations, const Tensor& weights, const std::optional<Tensor>& directions)
      : value_(value), locations_(locations), weights_(weights), directions_(directions) {
    checks.rank("value", value, 4, "(N, pixels, heads, depth)");
    checks.floating("value", value);
    checks.rank("spatial_shapes", shapes, 2, "(levels, 2)");
    const c10::SymInt levels = shapes.sym_size(0);
    checks.shape("spatial_shapes", shapes, {levels, 2});
    checks.shape("level_start_index", starts, {levels});
    checks.integer("spatial_shapes", shapes);
    checks.integer("level_start_index", starts);
    checks.rank("sampling_locations", locations, 6, "(N, queries, heads, levels, points, 2)");
    const c10::SymDimVector sizes{
        value.sym_size(0), locations.sym_size(1), value.sym_size(2), levels, locations.sym_size(4), 2};
    checks.shape("sampling_locations", locations, sizes);
    checks.shape("attention_weights", weights, c10::SymIntArrayRef(sizes).slice(0, 5));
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
    // A copy to the device could not be captured in a CUDA graph, so a GPU's kernel takes them as arguments if it can.
    const bool are_both_on_host = shapes.is_cpu() && starts.is_cpu();
    const bool fit = starts_.size(0) <= DeformAttnJob::kMostLevelsFromHost;
    is_on_host_ = are_both_on_host && (is_checked_on_host(value) || (fit && takes_route("levels as arguments", true)));
    if (is_on_host_ || (are_both_on_host && !fit)) check_levels(checks);
  }

  /// `gradients` are those for the value, the locations and the weights, in a backward pass.
  void run(const Tensor& samples, at::TensorList gradients = {}) const {
    const at::ScalarType type = compute_type(value_);
    const Tensor locations = readable(locations_, type).flatten(3), weights = readable(weights_, type).flatten(3);
    const Tensor directions = packed(directions_, type);
    const Tensor shapes = is_on_host_ ? shapes_ : shapes_.to(value_.device(), at::kLong, /*non_blocking=*/true);
    const Tensor starts = is_on_host_ ? starts_ : starts_.to(value_.device(), at::kLong, /*non_blocking=*/true);
    DeformAttnJob job{!gradients.empty(),
                      is_on_host_,
                      locations_.size(3),
                      locations_.size(4),
                      shapes.const_data_ptr<int64_t>(),
                      starts.const_data_ptr<int64_t>(),
                      view_of(value_),
                      view_of(locations),
                      view_of(weights),
                      view_of(directions),
                      view_of(samples.unflatten(2, {value_.size(2), value_.size(3)}))};
    if (job.is_backward) {
      job.value_gradient = view_of(gradients[0]);
      if (gradients[1].defined()) job.locations_gradient = view_of(gradients[1].flatten(3));
      if (gradients[2].defined()) job.weights_gradient = view_of(gradients[2].flatten(3));
    }
    launch(value_.device(), job);
  }

  bool has_work() const { return value_.numel() > 0 && weights_.numel() > 0; }

  c10::SymDimVector result_sizes;

 private:
  void check_levels(const Checks& checks) const {
    const int64_t pixels = value_.size(1);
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

  const Tensor &value_, &locations_, &weights_;
  const std::optional<Tensor>& directions_;
  Tensor shapes_, starts_;
  bool is_on_host_ = false;
};

Tensor forward(const Tensor& value, const Tensor& shapes, const Tensor& starts, const Tensor& locations,
               const Tensor& weights, const std::optional<Tensor>& directions) {
  const Attention attention(Checks("deform_attn"), value, shapes, starts, locations, weights, directions);
  Tensor output = allocate(attention.result_sizes, value.options());
  if (needs_values(output)) attention.has_work() ? attention.run(output) : void(output.zero_());
  return output;
}

std::tuple<Tensor, Tensor, Tensor> backward(const Tensor& grad, const Tensor& value, const Tensor& shapes,
                                            const Tensor& starts, const Tensor& locations, const Tensor& weights,
                                            const c10::List<bool>& output_mask,
                                            const std::optional<Tensor>& directions) {
  const Checks checks("deform_attn_backward");
  const Attention attention(checks, value, shapes, starts, locations, weights, directions);
  checks.shape("grad", grad, attention.result_sizes);
  checks.same_kind("grad", grad, "value", value);
  checks.output_mask(output_mask, 3);
  const std::vector<Tensor> inputs{value, locations, weights};
  std::vector<Tensor> gradients(3);
  for (size_t i = 0; i < 3; ++i) {
    if (output_mask[i]) gradients[i] = allocate_gradient(inputs[i], value);
  }
  if (std::ranges::any_of(gradients, needs_values))
    attention.has_work() ? attention.run(grad, gradients) : fill_with_zeros(gradients);
  return {gradients[0], as_gradient_of(locations, gradients[1]), as_gradient_of(weights, gradients[2])};
}

Values partials(Call&& call, const Wanted& wanted) {
  return fused_partials("foveal::deform_attn", "foveal::deform_attn_backward",
                        {"value", "sampling_locations", "attention_weights"}, std::move(call), wanted);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  const Form form{
      .factors = {kOutput, "value", "attention_weights"}, .coordinates = "sampling_locations", .partials = partials};
  define<forward>(library, {"deform_attn(Tensor value, Tensor spatial_shapes, Tensor level_start_index, "
                            "Tensor sampling_locations, Tensor attention_weights, Tensor? directions=None) -> Tensor",
                            rules_of(form, {kOutput})});
  define<backward>(library, {"deform_attn_backward(Tensor grad, Tensor value, Tensor spatial_shapes, "
                             "Tensor level_start_index, Tensor sampling_locations, Tensor attention_weights, "
                             "bool[] output_mask, Tensor? directions=None) -> (Tensor, Tensor, Tensor)",
                             rules_of(form, {"value", "sampling_locations", "attention_weights"})});
}

at::Tensor deform_attn(const at::Tensor& value, const at::Tensor& spatial_shapes, const at::Tensor& level_start_index,
                       const at::Tensor& sampling_locations, const at::Tensor& attention_weights) {
  return invoke_for_tensor("foveal::deform_attn", value, spatial_shapes, level_start_index, sampling_locations,
                           attention_weights);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> deform_attn_backward(const at::Tensor& grad, const at::Tensor& value,
                                                                    const at::Tensor& spatial_shapes,
                                                                    const at::Tensor& level_start_index,
                                                                    const at::Tensor& sampling_locations,
                                                                    const at::Tensor& attention_weights,
                                                                    std::array<bool, 3> output_mask) {
  return invoke_for_tensors<3>("foveal::deform_attn_backward", grad, value, spatial_shapes, level_start_index,
                               sampling_locations, attention_weights, output_mask);
}

}  // namespace foveal
