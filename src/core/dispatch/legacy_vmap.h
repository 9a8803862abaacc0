#pragma once

#include <torch/library.h>

namespace foveal {

/// Serves torch.autograd.grad(is_grads_batched=True) and jacobian(vectorize=True), which use an older vmap than
/// torch.func. PyTorch loops over the batch by itself, except for operators that take or return a list of tensors.
torch::CppFunction legacy_vmap_loop();

}  // namespace foveal
