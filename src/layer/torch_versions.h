// Where the supported versions of torch differ.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/headeronly/version.h>

#include <memory>
#include <type_traits>
#include <utility>

namespace foveal {

/// Whether torch's own grid_sample has a second derivative.
inline constexpr bool kDifferentiatesGridSampleTwice = TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 12;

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
