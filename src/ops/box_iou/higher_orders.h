// box_iou's derivatives along directions, from the geometry on jets.
#pragma once

#include <array>

#include "engines/boxes/formats.h"

namespace foveal {

/// Two lists of boxes, (B, N, k) and (B, M, k), in the working type. Their directions have a leading axis more.
struct MovingPairs {
  /// (B, N, M), or (B, N, 1) if paired. There must be a direction.
  at::Tensor overlaps() const;
  /// For both lists, given the gradient for the overlaps.
  std::array<at::Tensor, 2> gradients(const at::Tensor& grad) const;

  const BoxFormat& format;
  bool is_paired;
  std::array<at::Tensor, 2> boxes, directions;
};

/// The gradient for boxes, from that for their basic columns. NaN for a box that is not finite.
at::Tensor gradient_in_format(const BoxFormat& format, const Columns& gradient, const at::Tensor& boxes,
                              const at::Tensor& directions = {});

}  // namespace foveal
