#include "engines/attention/attention.h"

#include "layer/launch.h"
#include "layer/tensors.h"

namespace foveal {
namespace {

using at::Tensor;

bool has_work(const AttentionCall& call) {
  return call.value.numel() > 0 && call.weights.numel() > 0;
}

/// `gradients` are those for the value, the locations and the weights, in a backward pass.
void run_part(const AttentionCall& call, AttentionJob job, const Tensor& samples, at::TensorList gradients) {
  const int64_t images = call.value.size(0), heads = call.weights.size(call.head_axis);
  const int64_t queries = c10::multiply_integers(call.weights.sizes().slice(1, call.head_axis - 1));
  const int64_t depth = samples.size(-1) / heads;
  c10::SmallVector<Tensor, 8> held;
  const auto view_as = [&](const Tensor& tensor, int64_t rows, int64_t last) {
    return tensor.defined() ? view_of(held.emplace_back(tensor.reshape({images, rows, heads, last}))) : View();
  };
  const at::ScalarType type = compute_type(call.value);
  const Tensor directions = packed(call.directions, type);
  job.value = view_as(call.value, -1, depth);
  job.locations = view_as(readable(call.locations, type), queries, -1);
  job.weights = view_as(readable(call.weights, type), queries, -1);
  job.directions = view_of(directions);
  job.samples = view_as(samples, queries, depth);
  job.is_backward = !gradients.empty();
  if (job.is_backward) {
    job.value_gradient = view_as(gradients[0], -1, depth);
    job.locations_gradient = view_as(gradients[1], queries, -1);
    job.weights_gradient = view_as(gradients[2], queries, -1);
  }
  launch(samples.device(), job);
}

/// Merging an expanded axis with another copies it, so such a call takes a few images at a time.
void run(const AttentionCall& call, const AttentionJob& job, const Tensor& samples, at::TensorList gradients = {}) {
  const auto repeats_within_images = [](const Tensor& tensor) {
    return is_expanded(tensor) && is_expanded(tensor.select(0, 0));
  };
  const bool copies = repeats_within_images(call.locations) || repeats_within_images(call.weights);
  if (!copies || (call.directions && call.directions->defined())) return run_part(call, job, samples, gradients);
  c10::SmallVector<Tensor, 7> tensors{call.value, call.locations, call.weights, samples};
  tensors.append(gradients.begin(), gradients.end());
  for_each_part(tensors, 1, 12 * call.weights.numel(), [&](at::TensorList part) {
    run_part({part[0], part[1], part[2], call.directions, call.head_axis}, job, part[3], part.slice(4));
  });
}

}  // namespace

Tensor AttentionCall::forward(c10::SymIntArrayRef sizes, c10::function_ref<AttentionJob()> job) const {
  Tensor output = allocate(sizes, value.options());
  if (needs_values(output)) has_work(*this) ? run(*this, job(), output) : void(output.zero_());
  return output;
}

std::tuple<Tensor, Tensor, Tensor> AttentionCall::backward(const Tensor& grad, const c10::List<bool>& output_mask,
                                                           c10::function_ref<AttentionJob()> job) const {
  const std::array inputs{&value, &locations, &weights};
  std::array<Tensor, 3> gradients;
  for (size_t i = 0; i < 3; ++i) {
    if (output_mask[i]) gradients[i] = allocate_gradient(*inputs[i], value);
  }
  if (std::ranges::any_of(gradients, needs_values)) {
    has_work(*this) ? run(*this, job(), grad, gradients) : fill_with_zeros(gradients);
  }
  return {gradients[0], cast_gradient_to(locations, gradients[1]), cast_gradient_to(weights, gradients[2])};
}

}  // namespace foveal
