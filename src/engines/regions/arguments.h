// What the operators that take boxes have in common.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "core/dispatch/checks.h"
#include "core/dispatch/form.h"

namespace foveal {

/// The boxes of a call, and the grid of bins that each is cut into.
struct Regions {
  /// Checks all but the batch indices. `features` is the floating tensor that sets the call's type and device.
  void check(const Checks& checks, const char* features_name, const at::Tensor& features) const;
  /// The boxes as kernels take them. On the CPU, this is where a batch index outside [0, batch_size) is refused.
  at::Tensor packed_rois(const Checks& checks, const at::Tensor& features, const c10::SymInt& batch_size) const;
  /// (K, channels, [PD,] PH, PW)
  c10::SymDimVector result_sizes(const c10::SymInt& channels) const;
  int64_t rank() const { return pooled_depth ? 3 : 2; }

  at::Tensor rois;
  c10::SymInt pooled_height, pooled_width;
  std::optional<at::Tensor> directions = std::nullopt;
  std::optional<c10::SymInt> pooled_depth = std::nullopt;  // for cuboids
  bool is_rotated = false;
};

/// A floating (N, C, [D,] H, W) whose maps are not empty.
void check_feature_map(const Checks& checks, const char* name, const at::Tensor& map, int64_t rank = 2);
/// The same for the sizes that a backward operator is given.
void check_map_sizes(const Checks& checks, c10::SymIntArrayRef sizes);
void check_spatial_scale(const Checks& checks, double spatial_scale);
/// Returns the ratio as kernels take it, with 0 for adaptive sampling.
int32_t checked_sampling_ratio(const Checks& checks, int64_t sampling_ratio);

void check_grad(const Checks& checks, const at::Tensor& grad, c10::SymIntArrayRef sizes);

/// The form of a family with these operators, over "input" and "rois". Without a contraction it is stepwise.
Form region_form(const std::string& gather, const std::string& scatter, const std::string& contract = "");

}  // namespace foveal
