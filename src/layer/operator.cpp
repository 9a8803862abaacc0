#include "layer/operator.h"

#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/jit/runtime/operator.h>

#include <string>
#include <utility>

#include "layer/autograd/autograd.h"
#include "layer/legacy_vmap.h"

namespace foveal {
namespace {

/// Applies the operator's autocast policy, then excludes the autocast keys so that no inner call downcasts its
/// coordinates or accumulators.
class AutocastKernel final : public c10::OperatorKernel {
 public:
  AutocastKernel(AutocastPolicy policy, c10::DeviceType device) : policy_(policy), device_(device) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) const {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    std::optional<at::ScalarType> result_type;
    if (policy_ != nullptr) result_type = policy_(std::span(*stack).last(op.schema().arguments().size()), device_);
    op.callBoxed(stack);
    if (result_type) stack->back() = stack->back().toTensor().to(*result_type);
  }

 private:
  AutocastPolicy policy_;
  c10::DeviceType device_;
};

}  // namespace

c10::OperatorHandle find_operator(const char* name) {
  // Cached per thread, because findSchemaOrThrow() builds and hashes a string.
  thread_local std::vector<c10::OperatorHandle> found;
  for (const c10::OperatorHandle& op : found) {
    if (op.operator_name().name == Name(name)) return op;
  }
  return found.emplace_back(c10::Dispatcher::singleton().findSchemaOrThrow(name, ""));
}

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
  if (definition.has_data_dependent_shape) {
    library.def((std::string("_longest_") + definition.schema).c_str());
    library.impl(("_longest_" + name).c_str(), torch::dispatch(DispatchKey::Meta, make_kernel()));
  } else {
    implement(DispatchKey::Meta, make_kernel());
  }
  if (definition.rules) {
    implement(DispatchKey::Autograd, autograd_kernel(definition.rules));
  } else if (definition.differentiable_twin != nullptr) {
    implement(DispatchKey::Autograd, autograd_kernel_through(definition.differentiable_twin));
  } else if (definition.has_constant_results) {
    implement(DispatchKey::Autograd, autograd_kernel_of_constants());
  } else {
    implement(DispatchKey::Autograd, torch::autograd::autogradNotImplementedFallback());
  }
  if (Name(definition.schema).find("Tensor[]") != Name::npos) implement(DispatchKey::Batched, legacy_vmap_loop());
  for (const c10::DeviceType device : {c10::kCPU, c10::kCUDA}) {
    implement(device == c10::kCPU ? DispatchKey::AutocastCPU : DispatchKey::AutocastCUDA,
              torch::CppFunction::makeFromBoxedFunctor(std::make_unique<AutocastKernel>(definition.autocast, device)));
  }
}

void define_unrecorded(const char* schema, void (*run)(torch::jit::Stack&)) {
  torch::jit::registerOperator(torch::jit::Operator(schema, run, c10::AliasAnalysisKind::CONSERVATIVE));
}

void complete_arguments(const c10::OperatorHandle& op, torch::jit::Stack& arguments) {
  const std::vector<c10::Argument>& formals = op.schema().arguments();
  while (arguments.size() < formals.size()) {
    const std::optional<c10::IValue>& fallback = formals[arguments.size()].default_value();
    TORCH_INTERNAL_ASSERT(fallback.has_value());
    arguments.push_back(*fallback);
  }
}

torch::jit::Stack invoke(const char* name, torch::jit::Stack arguments) {
  const c10::OperatorHandle op = find_operator(name);
  complete_arguments(op, arguments);
  op.callBoxed(arguments);
  return arguments;
}

torch::jit::Stack invoke(const char* name, const Call& call) {
  const c10::OperatorHandle op = find_operator(name);
  torch::jit::Stack arguments;
  arguments.reserve(op.schema().arguments().size());
  for (const c10::Argument& formal : op.schema().arguments()) {
    const Name argument = name_in_rules(formal.name());
    const c10::IValue& given = call[argument];
    arguments.push_back(given.isNone() && formal.default_value() ? *formal.default_value() : given);
  }
  op.callBoxed(arguments);
  return arguments;
}

}  // namespace foveal
