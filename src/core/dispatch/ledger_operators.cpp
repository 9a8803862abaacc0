// The ledger's Python bindings.
#include <torch/csrc/jit/runtime/custom_operator.h>

#include <algorithm>
#include <string>
#include <vector>

#include "core/dispatch/checks.h"
#include "core/dispatch/ledger.h"

namespace foveal::ledger {
namespace {

void serve(std::string_view name) {
  // Interns the name. The few strings are leaked, because an autograd graph can outlive its thread.
  thread_local std::vector<const std::string*> names;
  const auto found = std::ranges::find_if(names, [&](const std::string* known) { return *known == name; });
  serving() = found != names.end() ? **found : *names.emplace_back(new std::string(name));
}

/// These JIT operators bypass the dispatcher, so the profiler and tracing modes do not record them.
const torch::jit::RegisterOperators kBookkeeping({
    torch::jit::Operator{"foveal::_open_ledger(Tensor memory) -> ()",
                         [](torch::jit::Stack& stack) { open(torch::jit::pop(stack).toTensor()); },
                         c10::AliasAnalysisKind::CONSERVATIVE},
    torch::jit::Operator{"foveal::_count(str kind, str subject, str reason, float seconds) -> ()",
                         [](torch::jit::Stack& stack) {
                           const std::chrono::duration<double> time(stack.back().toDouble());
                           const c10::ArrayRef<c10::IValue> key = torch::jit::last(stack, 4);
                           count(key[0].toStringView(), key[1].toStringView(), key[2].toStringView(),
                                 std::chrono::duration_cast<Clock::duration>(time));
                           torch::jit::drop(stack, 4);
                         },
                         c10::AliasAnalysisKind::CONSERVATIVE},
    // For calls so short that converting the other arguments would show.
    torch::jit::Operator{
        "foveal::_count_small(str subject) -> ()",
        [](torch::jit::Stack& stack) { count("left", torch::jit::pop(stack).toStringView(), kTooSmall); },
        c10::AliasAnalysisKind::CONSERVATIVE},
    torch::jit::Operator{"foveal::_serve(str name) -> ()",
                         [](torch::jit::Stack& stack) { serve(torch::jit::pop(stack).toStringView()); },
                         c10::AliasAnalysisKind::CONSERVATIVE},
    torch::jit::Operator{"foveal::_last_refusal() -> str",
                         [](torch::jit::Stack& stack) { stack.emplace_back(last_refusal()); },
                         c10::AliasAnalysisKind::CONSERVATIVE},
});

}  // namespace
}  // namespace foveal::ledger
