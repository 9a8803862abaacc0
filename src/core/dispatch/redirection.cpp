// What foveal.accelerate() does to the operators of other libraries.
//
// Kernels are registered once and never taken away, because another thread may be running them. Each reads an atomic
// switch. While that is off, or if foveal cannot serve a call, it does what the dispatcher would have done without it.
#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/library.h>

#include <atomic>
#include <mutex>
#include <string>

#include "core/dispatch/autograd.h"
#include "core/dispatch/call_tally.h"
#include "core/dispatch/checks.h"
#include "core/dispatch/operator.h"

namespace foveal {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using torch::jit::Stack;
using Arguments = c10::ArrayRef<c10::IValue>;

std::atomic<bool> gives_box_gradients = false;

constexpr DispatchKeySet kBackends(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);

/// The replacement's arguments start with those of the original.
struct Redirection {
  c10::OperatorHandle original, replacement;
  std::optional<c10::SafeKernelFunction> displaced_autograd;
  std::optional<size_t> boxes;       // the argument for which the original has no gradient
  std::optional<size_t> contiguous;  // the replacement's argument that gives it the original's strides
  const Redirection* next;
  mutable std::atomic<bool> is_on = false;
  mutable CallTally tally = {};
};

/// A list that only grows, so kernels read it without a lock. They hold no state of their own, because the dispatcher
/// does not replace a kernel and its state in one step.
std::atomic<const Redirection*> redirections = nullptr;

const Redirection* redirection_of(const c10::OperatorHandle& original) {
  const Redirection* entry = redirections.load(std::memory_order_acquire);
  while (entry != nullptr && entry->original != original) entry = entry->next;
  return entry;
}

Arguments arguments_of(const Redirection& redirection, const Stack& stack) {
  return torch::jit::last(stack, redirection.original.schema().arguments().size());
}

/// Sparse, nested and quantized tensors have other keys.
bool is_dense_cpu(DispatchKeySet keys) {
  return (keys & kBackends).remove(DispatchKey::PythonDispatcher).highestPriorityTypeId() == DispatchKey::CPU;
}

Stack translated(const Redirection& redirection, Arguments arguments) {
  Stack call;
  call.reserve(redirection.replacement.schema().arguments().size());
  call.assign(arguments.begin(), arguments.end());
  complete_arguments(redirection.replacement, call);
  if (redirection.contiguous) call[*redirection.contiguous] = true;
  return call;
}

/// Calls the replacement. Returns why it refuses, if it does.
std::optional<std::string> refusal_of(const Redirection& redirection, Stack& call) {
  try {
    redirection.replacement.callBoxed(call);
  } catch (const Refusal& refusal) {
    return refusal.msg();
  }
  return std::nullopt;
}

/// Puts the replacement's results in the place of the original's arguments, or returns why it refuses the call.
std::optional<std::string> replace(const Redirection& redirection, DispatchKeySet keys, Stack call, Stack& stack) {
  const CallTally::Time start = CallTally::Clock::now();
  if (auto refusal = refusal_of(redirection, call)) return refusal;
  torch::jit::drop(stack, redirection.original.schema().arguments().size());
  for (const c10::IValue& result : call) stack.emplace_back(result.toTensor().contiguous());
  if (!keys.has(DispatchKey::Python)) redirection.tally.add_served(start);  // the compiler's stand-ins do no work
  return std::nullopt;
}

/// A Refusal does not survive a passage through Python, so a call that will make one is rehearsed on Meta tensors.
bool passes_checks(const Redirection& redirection, Arguments arguments) {
  const c10::impl::ForceDispatchKeyGuard without_python(c10::default_included_set, c10::default_excluded_set);
  Stack call = translated(redirection, arguments);
  for (c10::IValue& argument : call) {
    if (!argument.isTensor() || !argument.toTensor().defined()) continue;
    const at::Tensor& tensor = argument.toTensor();
    argument = at::Tensor(at::detail::empty_symint_meta(tensor.sym_sizes(), tensor.scalar_type(), c10::kStrided,
                                                        c10::kMeta, std::nullopt, std::nullopt));
  }
  return !refusal_of(redirection, call);
}

/// A subclass with its own dispatch knows the original alone. The compiler's stand-ins for plain tensors are such
/// subclasses too, and only Python can tell them apart.
bool is_served(const Redirection& redirection, const c10::IValue& argument) {
  if (!argument.isTensor() || !argument.toTensor().key_set().has(DispatchKey::Python)) return true;
  Stack question{redirection.original.schema().name(), argument};
  find_operator("foveal::_serves_subclass").callBoxedForDispatchKey(DispatchKey::CPU, question);
  return question[0].toBool();
}

bool try_with_derivatives(const Redirection& redirection, DispatchKeySet keys, Stack& stack) {
  const Arguments arguments = arguments_of(redirection, stack);
  const auto serves = [&](const c10::IValue& argument) { return is_served(redirection, argument); };
  if (keys.has(DispatchKey::Python) &&
      !(std::ranges::all_of(arguments, serves) && passes_checks(redirection, arguments))) {
    redirection.tally.add_left("a tensor subclass, or a graph that is being exported");
    return false;
  }
  Stack call = translated(redirection, arguments);
  if (redirection.boxes && !gives_box_gradients.load(std::memory_order_relaxed)) {
    c10::IValue& boxes = call[*redirection.boxes];
    const bool boxes_need_gradient = needs_gradient(boxes);
    if (boxes_need_gradient || has_tangent(boxes)) boxes = boxes.toTensor().detach();
    // If only the boxes require a gradient, the original's result requires one too, so that backward() can run.
    if (boxes_need_gradient && !needs_gradient(call) && !has_tangent(call)) return false;
  }
  return !replace(redirection, keys, std::move(call), stack);
}

void above_autograd(const c10::OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
  const Redirection& redirection = *redirection_of(op);
  const bool is_on = redirection.is_on.load(std::memory_order_relaxed);
  if (is_on && is_dense_cpu(keys) && try_with_derivatives(redirection, keys, *stack)) return;
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): this kernel is registered only where it displaces one
  redirection.displaced_autograd->callBoxed(op, keys, stack);
}

/// For calls that skip autograd, as under inference mode, and for those that a subclass makes on its plain tensors.
/// Those that above_autograd() passes on arrive here too, so this is where they are counted.
void above_backend(const c10::OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
  const Redirection& redirection = *redirection_of(op);
  const bool is_on = redirection.is_on.load(std::memory_order_relaxed);
  if (is_on && is_dense_cpu(keys)) {
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    const auto refusal = replace(redirection, keys, translated(redirection, arguments_of(redirection, *stack)), *stack);
    if (!refusal) return;
    redirection.tally.add_left(*refusal);
  } else if (is_on && !keys.has_backend(c10::BackendComponent::MetaBit)) {
    redirection.tally.add_left("not a plain CPU tensor");
  }
  op.redispatchBoxed(keys & kBackends, stack);
}

/// Returns false, and changes nothing, if the original's schema is not the one that the replacement was written for.
bool redirect(std::string original_name, std::string replacement_name) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const c10::OperatorHandle original = find_operator(original_name.c_str());
  const c10::OperatorHandle replacement = find_operator(replacement_name.c_str());
  if (redirection_of(original) != nullptr) return true;
  const c10::FunctionSchema &theirs = original.schema(), &ours = replacement.schema();
  const auto is_alike = [](const c10::Argument& a, const c10::Argument& b) {
    return a.name() == b.name() && a.type()->isSubtypeOf(*b.type());
  };
  if (theirs.returns().size() != ours.returns().size() ||
      std::ranges::mismatch(theirs.arguments(), ours.arguments(), is_alike).in1 != theirs.arguments().end()) {
    return false;
  }

  const bool has_autograd = original.hasKernelForDispatchKey(DispatchKey::Autograd);
  auto* entry = new Redirection{original,
                                replacement,
                                std::nullopt,
                                ours.argumentIndexWithName("rois"),
                                ours.argumentIndexWithName("contiguous"),
                                redirections.load()};
  if (has_autograd) entry->displaced_autograd = original.getComputedKernelForDispatchKey(DispatchKey::AutogradCPU);
  redirections.store(entry, std::memory_order_release);

  // Neither key has a kernel of its own, so nothing is overridden and torch does not warn.
  auto* library = new torch::Library(torch::Library::IMPL, original_name.substr(0, original_name.find(':')),
                                     std::nullopt, __FILE__, __LINE__);
  library->impl(original_name.c_str(), DispatchKey::BackendSelect,
                torch::CppFunction::makeFromBoxedFunction<above_backend>());
  if (has_autograd) {
    library->impl(original_name.c_str(), DispatchKey::AutogradCPU,
                  torch::CppFunction::makeFromBoxedFunction<above_autograd>());
  }
  return true;  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): the library lives as long as the process
}

const Redirection& redirection_named(const std::string& original_name) {
  const Redirection* redirection = redirection_of(find_operator(original_name.c_str()));
  TORCH_CHECK(redirection != nullptr, "foveal: ", original_name, " is not redirected");
  return *redirection;
}

void switch_redirection(std::string original_name, bool is_on) {
  redirection_named(original_name).is_on = is_on;
}

void give_box_gradients(bool gives) {
  gives_box_gradients = gives;
}

CallTally::Totals tally_of(std::string original_name) {
  return redirection_named(original_name).tally.totals();
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  library.def("_redirect(str original, str replacement) -> bool", redirect);
  library.def("_switch_redirection(str original, bool is_on) -> ()", switch_redirection);
  library.def("_give_box_gradients(bool gives) -> ()", give_box_gradients);
  library.def("_tally_of(str original) -> (int calls, float seconds, str[] reasons, int[] calls_left)", tally_of);
  library.def("_serves_subclass(str original, Tensor tensor) -> bool");  // implemented in Python
}

}  // namespace foveal
