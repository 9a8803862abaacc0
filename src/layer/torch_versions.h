// Where the supported versions of torch differ.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/version.h>

#include <memory>
#include <type_traits>
#include <utility>

#define FOVEAL_TORCH_FROM(major, minor) (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= (major) * 100 + (minor))

namespace foveal {

/// Whether torch's own grid_sample has a second derivative.
inline constexpr bool kDifferentiatesGridSampleTwice = FOVEAL_TORCH_FROM(2, 12);

/// A condition on sizes, or false if it depends on a tensor's values, which a compiler cannot know.
inline bool is_known_to_hold(const c10::SymBool& condition) {
#if FOVEAL_TORCH_FROM(2, 8)
  return TORCH_GUARD_OR_FALSE(condition);
#else
  return condition.has_hint() && condition.guard_bool(__FILE__, __LINE__);
#endif
}

/// Graph nodes are held by std::shared_ptr up to torch 2.12, and by c10::intrusive_ptr from 2.13.
template <typename Node, typename... Arguments>
auto make_node(Arguments&&... arguments) {
  using Pointer = decltype(torch::autograd::Edge::function);
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<torch::autograd::Node>>) {
    // This deleter frees a long chain of nodes without recursion.
    return std::shared_ptr<Node>(new Node(std::forward<Arguments>(arguments)...), [](Node* node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<Node>(std::forward<Arguments>(arguments)...);
  }
}

/// Fires torch.autograd.graph.node_creation_hook for a completed node, if this version of torch has it.
template <typename Pointer>
void announce_node(const Pointer& node) {
  if constexpr (requires { fire_node_creation_hooks(node); }) fire_node_creation_hooks(node);
}

}  // namespace foveal
