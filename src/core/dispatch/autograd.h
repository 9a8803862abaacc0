#pragma once

#include <torch/library.h>

#include <memory>

#include "core/dispatch/rules.h"

namespace foveal {

bool needs_gradient(c10::ArrayRef<c10::IValue> arguments);
bool has_tangent(c10::ArrayRef<c10::IValue> arguments);

/// `values` as a constant, which is still tied to `source` in the graph: a backward pass reaches that with an undefined
/// gradient. DistributedDataParallel waits for every parameter to be reached.
at::Tensor without_derivative(const at::Tensor& values, const at::Tensor& source);

/// The Autograd kernel of an operator whose results are all constants, in both modes.
torch::CppFunction autograd_kernel_of_constants();

/// The Autograd kernel, for reverse and forward mode, of any operator that has these rules.
///
/// It builds its own graph node, because torch::autograd::Function has no forward mode and torch.func refuses it.
torch::CppFunction autograd_kernel(std::shared_ptr<const Rules> rules);

/// The Autograd kernel of an operator that is the first result of `twin`, and cheaper when no derivative is needed.
torch::CppFunction autograd_kernel_through(const char* twin);

}  // namespace foveal
