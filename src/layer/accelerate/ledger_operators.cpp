// The ledger's Python bindings.
#include <algorithm>
#include <string>
#include <vector>

#include "layer/accelerate/ledger.h"
#include "layer/checks.h"
#include "layer/operator.h"

namespace foveal::ledger {
namespace {

using torch::jit::Stack;

void serve(std::string_view name) {
  // Interns the name. The few strings are leaked, because an autograd graph can outlive its thread.
  thread_local std::vector<const std::string*> names;
  const auto found = std::ranges::find_if(names, [&](const std::string* known) { return *known == name; });
  serving() = found != names.end() ? **found : *names.emplace_back(new std::string(name));
}

void count_call(Stack& stack) {
  const c10::ArrayRef<c10::IValue> key = torch::jit::last(stack, 4);
  count(key[0].toStringView(), key[1].toStringView(), key[2].toStringView(),
        std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(key[3].toDouble())));
  torch::jit::drop(stack, 4);
}

TORCH_LIBRARY_FRAGMENT(foveal, /*library*/) {
  using torch::jit::pop;
  define_unrecorded("foveal::_open_ledger(Tensor memory) -> ()", [](Stack& stack) { open(pop(stack).toTensor()); });
  define_unrecorded("foveal::_count(str kind, str subject, str reason, float seconds) -> ()", count_call);
  // For calls so short that converting the other arguments would show.
  define_unrecorded("foveal::_count_small(str subject) -> ()",
                    [](Stack& stack) { count("small", pop(stack).toStringView()); });
  define_unrecorded("foveal::_serve(str name) -> ()", [](Stack& stack) { serve(pop(stack).toStringView()); });
  define_unrecorded("foveal::_last_refusal() -> str", [](Stack& stack) { stack.emplace_back(last_refusal()); });
}

}  // namespace
}  // namespace foveal::ledger
