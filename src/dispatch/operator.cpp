#include "dispatch/operator.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include <string>
#include <utility>

#include "dispatch/autograd.h"
#include "dispatch/legacy_vmap.h"

namespace foveal {
namespace {

/// Turns autocast off for all that an operator does inside, so that nothing lowers its coordinates or its sums.
class AutocastKernel final : public c10::OperatorKernel {
 public:
  explicit AutocastKernel(AutocastPolicy policy) : policy_(policy) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) const {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    std::optional<at::ScalarType> result_type;
    if (policy_ != nullptr) result_type = policy_(std::span(*stack).last(op.schema().arguments().size()));
    op.callBoxed(stack);
    if (result_type) stack->back() = stack->back().toTensor().to(*result_type);
  }

 private:
  AutocastPolicy policy_;
};

c10::OperatorHandle find_operator(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
}

}  // namespace

void define(torch::Library& library, const Definition& definition, torch::CppFunction (*make_kernel)()) {
  using c10::DispatchKey;
  c10::FunctionSchema schema = torch::schema(definition.schema);
  const std::string name = schema.name();
  const auto implement = [&](DispatchKey key, torch::CppFunction function) {
    library.impl(name.c_str(), torch::dispatch(key, std::move(function)));
  };

  std::vector<at::Tag> tags{at::Tag::pt2_compliant_tag};
  if (definition.has_data_dependent_shape) tags.push_back(at::Tag::dynamic_output_shape);
  library.def(std::move(schema), std::as_const(tags));

  implement(DispatchKey::CPU, make_kernel());
  implement(DispatchKey::CUDA, make_kernel());
  if (!definition.has_data_dependent_shape) implement(DispatchKey::Meta, make_kernel());
  if (definition.rules) {
    implement(DispatchKey::Autograd, autograd_kernel(definition.rules));
  } else if (definition.differentiable_twin != nullptr) {
    implement(DispatchKey::Autograd, autograd_kernel_through(definition.differentiable_twin));
  } else {
    implement(DispatchKey::Autograd, torch::autograd::autogradNotImplementedFallback());
  }
  if (Name(definition.schema).find("Tensor[]") != Name::npos) implement(DispatchKey::Batched, legacy_vmap_loop());
  for (const DispatchKey key : {DispatchKey::AutocastCPU, DispatchKey::AutocastCUDA}) {
    implement(key, torch::CppFunction::makeFromBoxedFunctor(std::make_unique<AutocastKernel>(definition.autocast)));
  }
}

torch::jit::Stack invoke(const char* name, torch::jit::Stack arguments) {
  const c10::OperatorHandle op = find_operator(name);
  const std::vector<c10::Argument>& formals = op.schema().arguments();
  while (arguments.size() < formals.size()) {
    const std::optional<c10::IValue>& fallback = formals[arguments.size()].default_value();
    TORCH_INTERNAL_ASSERT(fallback.has_value());
    arguments.push_back(*fallback);
  }
  op.callBoxed(arguments);
  return arguments;
}

torch::jit::Stack invoke(const char* name, const Call& call) {
  torch::jit::Stack arguments;
  for (const c10::Argument& formal : find_operator(name).schema().arguments()) {
    const Name argument = formal.name();
    arguments.push_back(call.has(argument) ? call[argument] : formal.default_value().value_or(c10::IValue()));
  }
  return invoke(name, std::move(arguments));
}

}  // namespace foveal
