// How an operator says which operators of other libraries accelerate() may send to it.
#pragma once

#include <ATen/core/stack.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace foveal {

struct Redirect {
  using Arguments = c10::ArrayRef<c10::IValue>;

  /// With their namespaces. The replacement's arguments start with those of the original.
  std::string original, replacement;
  /// The further arguments that must differ from their defaults, for the results to be the original's.
  std::vector<std::pair<const char*, c10::IValue>> fixed = {};
  /// Makes any other change to the replacement's arguments.
  void (*adapt)(torch::jit::Stack& call) = nullptr;
  /// The tensor that the original does not differentiate, and what makes it a constant.
  const char* constant = "";
  at::Tensor (*make_constant)(const at::Tensor&) = nullptr;
  /// Whether foveal's fixed costs would exceed its gain. It gets the original's arguments, once above autograd if the
  /// call passes there, and once below if it is still the original's.
  std::function<bool(Arguments, bool is_above_autograd)> is_too_small = {};
  /// For an original with other arguments, which is then replaced only below autograd. It makes all the replacement's
  /// arguments, or returns why the original keeps the call.
  std::function<const char*(Arguments, torch::jit::Stack& call)> translate = {};
};

/// Call it as the library loads. Nothing changes until accelerate() asks.
void offer(Redirect redirect);

}  // namespace foveal
