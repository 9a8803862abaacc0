// What foveal.accelerate() does to the operators of other libraries.
//
// Kernels are registered once and never deregistered, because another thread may be running them. Each reads an atomic
// flag. If that is off, or foveal cannot handle the call, it falls through to the original kernel.
#include "layer/accelerate/redirection.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/functional.h>
#include <torch/library.h>

#include <atomic>
#include <string>

#include "layer/accelerate/gpu_verdict.h"
#include "layer/accelerate/ledger.h"
#include "layer/autograd/autograd.h"
#include "layer/checks.h"
#include "layer/operator.h"
#include "layer/tensors.h"

namespace foveal {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using torch::jit::Stack;
using Arguments = Redirect::Arguments;

std::atomic<bool> gives_box_gradients = false;

constexpr DispatchKeySet kBackends(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);

std::vector<Redirect>& offers() {
  static auto& all = *new std::vector<Redirect>;  // never freed, because other threads may be calling at exit
  return all;
}

/// An offer that accelerate() has taken up.
struct Redirection {
  /// The replacement's name, without its namespace. A backward operator counts under that of its forward operator.
  std::string_view name() const {
    const Name own = Name(rules.replacement).substr(std::size("foveal:"));
    return own.substr(0, own.find("_backward"));
  }

  c10::OperatorHandle original, replacement;
  const Redirect& rules;
  std::optional<size_t> constant;  // the index of rules.constant
  std::optional<size_t> selector;  // the index of the integer on which a GPU's verdict depends
  std::vector<size_t> fixed;       // the indices of rules.fixed
  const Redirection* next;
  mutable std::atomic<bool> is_on = false;
};

/// An append-only list, which kernels read without a lock. The kernels are stateless, because the dispatcher does not
/// swap a kernel's function pointer and its functor atomically.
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
bool is_dense(DispatchKeySet keys) {
  const DispatchKey backend = (keys & kBackends).remove(DispatchKey::PythonDispatcher).highestPriorityTypeId();
  return backend == DispatchKey::CPU || backend == DispatchKey::CUDA;
}

Stack translated(const Redirection& redirection, Arguments arguments) {
  Stack call;
  call.reserve(redirection.replacement.schema().arguments().size());
  call.assign(arguments.begin(), arguments.end());
  complete_arguments(redirection.replacement, call);
  for (size_t i = 0; i < redirection.fixed.size(); ++i) call[redirection.fixed[i]] = redirection.rules.fixed[i].second;
  if (redirection.rules.adapt != nullptr) redirection.rules.adapt(call);
  return call;
}

/// Why the original keeps a call on a GPU. It is empty if foveal may serve it, and for a call on a CPU.
std::string_view gpu_refusal(const Redirection& redirection, Arguments arguments) {
  if (!arguments[0].isTensor() || !is_on_gpu(arguments[0].toTensor())) return {};
  // A symbolic integer, which only a tracer passes, counts as 0.
  const bool has_selection = redirection.selector && arguments[*redirection.selector].isInt();
  return gpu_verdict(redirection.name(), arguments[0].toTensor(),
                     has_selection ? arguments[*redirection.selector].toInt() : 0);
}

bool is_too_small(const Redirection& redirection, Arguments arguments, bool is_above_autograd) {
  return redirection.rules.is_too_small != nullptr && redirection.rules.is_too_small(arguments, is_above_autograd);
}

/// Why the replacement did not serve a call.
struct Failure {
  std::string_view kind;  // as the ledger has it: "left" for a refusal, and "fault" for any other error
  std::string reason;
};

/// Calls the replacement. Python exceptions, such as a hook's, belong to the user's program and propagate.
std::optional<Failure> call_replacement(const Redirection& redirection, Stack& call) {
  try {
    redirection.replacement.callBoxed(call);
  } catch (const Refusal& refusal) {
    return Failure{"left", refusal.msg()};
  } catch (const UnsafeCall&) {
    throw;
  } catch (const c10::Error& error) {
    return Failure{"fault", error.msg().substr(0, error.msg().find('\n'))};
  }
  return std::nullopt;
}

/// Pops the original's arguments and pushes the replacement's outputs. On failure the stack is unchanged.
std::optional<Failure> replace(const Redirection& redirection, DispatchKeySet keys, Stack& stack) {
  const ledger::Clock::time_point start = ledger::Clock::now();
  const bool is_traced = keys.has(DispatchKey::Python);  // fake tensors do no work
  const ledger::Serving serving(is_traced ? "" : redirection.name());
  Stack call;
  if (!redirection.rules.translate) {
    call = translated(redirection, arguments_of(redirection, stack));
  } else if (const char* refusal = redirection.rules.translate(arguments_of(redirection, stack), call)) {
    return Failure{"left", refusal};
  }
  if (redirection.constant && !gives_box_gradients.load(std::memory_order_relaxed))
    call[*redirection.constant] = redirection.rules.make_constant(call[*redirection.constant].toTensor());
  if (auto failure = call_replacement(redirection, call)) return failure;
  torch::jit::drop(stack, redirection.original.schema().arguments().size());
  for (const c10::IValue& result : call)
    stack.emplace_back(redirection.rules.translate ? result.toTensor() : result.toTensor().contiguous());
  const bool is_backward = redirection.rules.replacement.ends_with("_backward");
  if (!is_traced)
    ledger::count(is_backward ? "backward" : "served", redirection.name(), {}, ledger::Clock::now() - start);
  return std::nullopt;
}

/// Dry-runs the argument checks on Meta tensors, because a Refusal loses its type when it propagates through Python.
bool passes_checks(const Redirection& redirection, Arguments arguments) {
  const c10::impl::ForceDispatchKeyGuard without_python(c10::default_included_set, c10::default_excluded_set);
  Stack call = translated(redirection, arguments);
  for (c10::IValue& argument : call) {
    if (!argument.isTensor() || !argument.toTensor().defined()) continue;
    const at::Tensor& tensor = argument.toTensor();
    argument = at::Tensor(at::detail::empty_symint_meta(tensor.sym_sizes(), tensor.scalar_type(), c10::kStrided,
                                                        c10::kMeta, std::nullopt, std::nullopt));
  }
  return !call_replacement(redirection, call);
}

/// A subclass with __torch_dispatch__ knows only the original operator, so it is not redirected. Fake and functional
/// tensors also have the Python key, and only Python code can tell them from user subclasses.
bool is_served(const Redirection& redirection, const c10::IValue& argument) {
  if (!argument.isTensor() || !argument.toTensor().key_set().has(DispatchKey::Python)) return true;
  Stack question{redirection.original.schema().name(), argument};
  find_operator("foveal::_serves_subclass").callBoxedForDispatchKey(DispatchKey::CPU, question);
  return question[0].toBool();
}

bool try_above_autograd(const Redirection& redirection, DispatchKeySet keys, Stack& stack) {
  const Arguments arguments = arguments_of(redirection, stack);
  if (!gpu_refusal(redirection, arguments).empty()) return false;
  if (is_too_small(redirection, arguments, /*is_above_autograd=*/true)) return false;
  const auto serves = [&](const c10::IValue& argument) { return is_served(redirection, argument); };
  if (keys.has(DispatchKey::Python) &&
      !(std::ranges::all_of(arguments, serves) && passes_checks(redirection, arguments))) {
    ledger::count("left", redirection.name(), "a tensor subclass, or a graph that is being exported");
    return false;
  }
  // If only the boxes require a gradient, the original's result requires one too, so that backward() can run.
  const bool detaches = redirection.constant && !gives_box_gradients.load(std::memory_order_relaxed) &&
                        is_wrapper(arguments[*redirection.constant].toTensor());
  if (detaches && needs_gradient(arguments) && !needs_gradient(arguments[0]) && !has_tangent(arguments[0]))
    return false;
  return !replace(redirection, keys, stack);
}

void above_autograd(const c10::OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
  const Redirection& redirection = *redirection_of(op);
  const bool is_on = redirection.is_on.load(std::memory_order_relaxed);
  if (is_on && is_dense(keys) && try_above_autograd(redirection, keys, *stack)) return;
  op.callBoxedForDispatchKey(DispatchKey::Autograd, *stack);  // looked up per call, as it can be re-registered
}

/// The BackendSelect kernel. It handles calls that skip autograd, as in inference mode, and a subclass's calls on its
/// inner tensors. Calls that above_autograd() declines also arrive here, so fallbacks are counted here.
void above_backend(const c10::OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
  const Redirection& redirection = *redirection_of(op);
  const bool is_on = redirection.is_on.load(std::memory_order_relaxed);
  if (is_on && is_dense(keys)) {
    if (const std::string_view refusal = gpu_refusal(redirection, arguments_of(redirection, *stack));
        !refusal.empty()) {
      ledger::count("left", redirection.name(), refusal);
    } else if (is_too_small(redirection, arguments_of(redirection, *stack), /*is_above_autograd=*/false)) {
      ledger::count("small", redirection.name());
    } else {
      const at::AutoDispatchBelowADInplaceOrView no_autograd;
      const std::optional<Failure> failure = replace(redirection, keys, *stack);
      if (!failure) return;
      ledger::count(failure->kind, redirection.name(), failure->reason);
    }
  } else if (is_on && !keys.has_backend(c10::BackendComponent::MetaBit)) {
    ledger::count("left", redirection.name(), "not a plain CPU or CUDA tensor");
  }
  op.redispatchBoxed(keys & kBackends, stack);
}

/// Registers the BackendSelect, AutogradCPU and AutogradCUDA kernels. Returns false and changes nothing if the
/// original's schema does not match the replacement's, or if one of those keys already has a kernel. Python calls it
/// under a lock.
bool redirect(std::string original_name, std::string selector) {
  const auto rules = std::ranges::find(offers(), original_name, &Redirect::original);
  TORCH_CHECK(rules != offers().end(), "foveal: no operator replaces ", original_name);
  const c10::OperatorHandle original = find_operator(original_name.c_str());
  const c10::OperatorHandle replacement = find_operator(rules->replacement.c_str());
  if (redirection_of(original) != nullptr) return true;
  for (const DispatchKey key : {DispatchKey::BackendSelect, DispatchKey::AutogradCPU, DispatchKey::AutogradCUDA}) {
    if (original.hasKernelForDispatchKey(key)) return false;
  }
  const c10::FunctionSchema &theirs = original.schema(), &ours = replacement.schema();
  const auto is_alike = [](const c10::Argument& a, const c10::Argument& b) {
    return a.name() == b.name() && a.type()->isSubtypeOf(*b.type());
  };
  if (theirs.returns().size() != ours.returns().size() ||
      (!rules->translate &&
       std::ranges::mismatch(theirs.arguments(), ours.arguments(), is_alike).in1 != theirs.arguments().end())) {
    return false;
  }

  const auto index_of = [&](const auto& fixed) { return size_t(ours.argumentIndexWithName(fixed.first).value_or(-1)); };
  auto* entry = new Redirection{original,
                                replacement,
                                *rules,
                                ours.argumentIndexWithName(rules->constant),
                                ours.argumentIndexWithName(selector),
                                c10::fmap(rules->fixed, index_of),
                                redirections.load()};
  redirections.store(entry, std::memory_order_release);

  auto* library = new torch::Library(torch::Library::IMPL, original_name.substr(0, original_name.find(':')),
                                     std::nullopt, __FILE__, __LINE__);
  library->impl(original_name.c_str(), DispatchKey::BackendSelect,
                torch::CppFunction::makeFromBoxedFunction<above_backend>());
  for (const DispatchKey key : {DispatchKey::AutogradCPU, DispatchKey::AutogradCUDA}) {
    if (!rules->translate && original.hasKernelForDispatchKey(DispatchKey::Autograd))
      library->impl(original_name.c_str(), key, torch::CppFunction::makeFromBoxedFunction<above_autograd>());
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

c10::Dict<std::string, std::string> replacements() {
  c10::Dict<std::string, std::string> found;
  for (const Redirect& own : offers()) found.insert(own.original, own.replacement);
  return found;
}

void give_box_gradients(bool gives) {
  gives_box_gradients = gives;
}

}  // namespace

void offer(Redirect redirect) {
  offers().push_back(std::move(redirect));
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  library.def("_replacements() -> Dict(str, str)", replacements);
  library.def("_redirect(str original, str selector) -> bool", redirect);
  library.def("_switch_redirection(str original, bool is_on) -> ()", switch_redirection);
  library.def("_give_box_gradients(bool gives) -> ()", give_box_gradients);
  // These two are implemented in Python.
  library.def("_serves_subclass(str original, Tensor tensor) -> bool");
  library.def("_gpu_verdict(str operator, Device device, ScalarType dtype, int selection) -> (str, bool)");
}

}  // namespace foveal
