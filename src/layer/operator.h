// Defining operators, and calling them through PyTorch's dispatcher.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>
#include <torch/library.h>

#include <memory>
#include <optional>
#include <span>

#include "layer/autograd/rules.h"

namespace foveal {

/// Under autocast, changes an operator's arguments in place. Returns the type to convert its results to, if any.
using AutocastPolicy = std::optional<at::ScalarType> (*)(std::span<c10::IValue> arguments, c10::DeviceType device);

struct Definition {
  const char* schema;
  /// The vjp and jvp. Without them the forward pass runs, and differentiating it raises.
  std::shared_ptr<const Rules> rules = nullptr;
  /// An alternative to `rules`: an operator with the same arguments and extra outputs, which is called instead when an
  /// input requires grad or has a tangent.
  const char* differentiable_twin = nullptr;
  /// Without a policy, autocast leaves the arguments unchanged.
  AutocastPolicy autocast = nullptr;
  /// Whether all outputs are non-differentiable, as indices are. Such an operator needs no rules.
  bool has_constant_results = false;
  /// If set, the kernel returns an output of the largest possible size for Meta inputs. It is registered as the Meta
  /// kernel of "_longest_<name>", which the Python fake kernel calls to check the arguments and bound the size.
  bool has_data_dependent_shape = false;
};

void define(torch::Library& library, const Definition& definition, torch::CppFunction (*make_kernel)());

/// Registers an operator under all its dispatch keys. One function is its CPU, CUDA and Meta kernel: it checks and
/// allocates on symbolic sizes, and launches only if there is work.
template <auto& kernel>
void define(torch::Library& library, const Definition& definition) {
  define(library, definition, [] { return torch::CppFunction(TORCH_FN(kernel)); });
}

/// Defines a helper for foveal's Python that bypasses the dispatcher, so that no mode or profiler records it.
void define_unrecorded(const char* schema, void (*run)(torch::jit::Stack&));

/// Looks up an operator. The handle is cached, so the operator must never be deregistered.
c10::OperatorHandle find_operator(const char* name);

/// Appends the defaults of the arguments that are left out.
void complete_arguments(const c10::OperatorHandle& op, torch::jit::Stack& arguments);

/// Calls an operator. Trailing arguments that have defaults may be left out.
torch::jit::Stack invoke(const char* name, torch::jit::Stack arguments);

/// Makes a boxed call, taking each argument from `call` by its schema name. Missing ones get their defaults.
torch::jit::Stack invoke(const char* name, const Call& call);

template <typename... Arguments>
at::Tensor invoke_for_tensor(const char* name, const Arguments&... arguments) {
  return invoke(name, torch::jit::Stack{c10::IValue(arguments)...})[0].toTensor();
}

template <size_t kCount, typename... Arguments>
auto invoke_for_tensors(const char* name, const Arguments&... arguments) {
  const torch::jit::Stack results = invoke(name, torch::jit::Stack{c10::IValue(arguments)...});
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::tuple{(results[kIndex].isTensor() ? results[kIndex].toTensor() : at::Tensor())...};
  }(std::make_index_sequence<kCount>());
}

}  // namespace foveal
