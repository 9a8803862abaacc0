// box_iou's jvp and higher-order derivatives, computed by running the geometry on jets.
#pragma once

#include <array>

#include "engines/boxes/formats.h"

namespace foveal {

/// Two lists of boxes, (B, N, k) and (B, M, k), in the working type. Their directions are (order, B, N, k) and
/// (order, B, M, k).
struct PairsWithTangents {
  /// The IoUs' derivative along all directions, of which there must be at least one. (B, N, M), or (B, N, 1) if paired.
  at::Tensor overlaps() const;
  /// The gradients of both lists. `grad` has the shape of overlaps().
  std::array<at::Tensor, 2> gradients(const at::Tensor& grad) const;

  const BoxFormat& format;
  bool is_paired;
  std::array<at::Tensor, 2> boxes, directions;
};

/// The vjp of the conversion to the basic format, for `boxes`, (B, N, k). It is NaN for a non-finite box.
at::Tensor gradient_in_format(const BoxFormat& format, const Columns& gradient, const at::Tensor& boxes,
                              const at::Tensor& directions = {});

}  // namespace foveal
