#include "layer/legacy_vmap.h"

#include <ATen/LegacyVmapTransforms.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/stack.h>

#include "layer/call.h"

namespace foveal {
namespace {

void loop(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const torch::jit::Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  std::vector<at::Tensor> logical;
  for (const c10::IValue& argument : arguments) std::ranges::copy(tensors_in(argument), std::back_inserter(logical));
  const auto physical = at::MultiBatchVmapTransform::logicalToPhysical(logical);
  const int64_t batch_axes = physical[0].numBatchDims();
  const at::IntArrayRef batch_sizes = physical[0].tensor().sizes().slice(0, batch_axes);

  c10::IValue result;
  std::vector<std::vector<at::Tensor>> slices;  // [tensor of the result][entry of the batch]
  for (int64_t entry = 0; entry < c10::multiply_integers(batch_sizes); ++entry) {
    torch::jit::Stack call;
    const auto* next = physical.begin();
    for (const c10::IValue& argument : arguments) {
      std::vector<at::Tensor> tensors = tensors_in(argument);
      for (at::Tensor& tensor : tensors) tensor = (next++)->tensor().flatten(0, batch_axes - 1)[entry];
      call.push_back(with_tensors(argument, tensors));
    }
    op.callBoxed(call);
    result = call.at(0);
    const std::vector<at::Tensor> tensors = tensors_in(result);
    slices.resize(tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) slices[i].push_back(tensors[i]);
  }
  TORCH_CHECK(!result.isNone(), op.schema().name(), ": a batch of gradients must not be empty");
  stack->push_back(with_tensors(result, c10::fmap(slices, [&](const std::vector<at::Tensor>& entries) {
                                  return physical[0].getPhysicalToLogicalMap().apply(
                                      at::stack(entries).unflatten(0, batch_sizes));
                                })));
}

}  // namespace

torch::CppFunction legacy_vmap_loop() {
  return torch::CppFunction::makeFromBoxedFunction<loop>();
}

}  // namespace foveal
