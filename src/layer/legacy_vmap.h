#pragma once

#include <torch/library.h>

namespace foveal {

/// A boxed fallback for the legacy Batched key, which torch.autograd.grad(is_grads_batched=True) and
/// jacobian(vectorize=True) use. PyTorch's own loop fallback rejects operators that take or return a Tensor[].
torch::CppFunction legacy_vmap_loop();

}  // namespace foveal
