// Whether accelerate() sends a call on a GPU to foveal. `python/foveal/_accelerate/gpu.py` decides, and this remembers
// its answers, so that a redirected call does not take the GIL.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace foveal {

/// Why the original keeps the call, or an empty string. It is valid until this thread asks again. `name` is foveal's
/// operator, and must outlive the thread. `selection` is the value of the argument that its policy names.
std::string_view gpu_verdict(std::string_view name, const at::Tensor& features, int64_t selection);

}  // namespace foveal
