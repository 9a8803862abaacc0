#pragma once

#include <torch/library.h>

#include <memory>

#include "layer/autograd/rules.h"

namespace foveal {

bool needs_gradient(c10::ArrayRef<c10::IValue> arguments);
bool has_tangent(c10::ArrayRef<c10::IValue> arguments);

/// Detaches `values` but keeps a graph edge to `source`, which receives an undefined gradient in backward.
/// DistributedDataParallel needs that edge, because it waits for every parameter's hook to fire.
at::Tensor without_derivative(const at::Tensor& values, const at::Tensor& source);

/// The Autograd kernel for an operator whose outputs are non-differentiable in both reverse and forward mode.
torch::CppFunction autograd_kernel_of_constants();

/// A boxed Autograd kernel that implements reverse and forward mode from the vjp and jvp in `rules`.
///
/// It builds its own graph node, because torch::autograd::Function has no forward mode and torch.func refuses it.
torch::CppFunction autograd_kernel(std::shared_ptr<const Rules> rules);

/// The Autograd kernel for a cheaper variant of `twin` that returns only its first output. It redispatches to `twin`
/// when an input requires grad or has a tangent.
torch::CppFunction autograd_kernel_through(const char* twin);

}  // namespace foveal
