#pragma once

namespace foveal::ops::resize {

/// Offers accelerate() `resize` and its backward operator for the kernels behind PyTorch's `interpolate`.
void offer_for_interpolate();

}  // namespace foveal::ops::resize
