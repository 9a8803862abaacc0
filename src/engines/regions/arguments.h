// Argument checks and derivative rules shared by the RoI operators.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "layer/autograd/form.h"
#include "layer/checks.h"

namespace foveal {

/// A call's RoIs, and the grid of bins that each is divided into. `rois` is (K, 5), or (K, 6) if rotated, or (K, 7) in
/// 3D. `directions` is (order, *rois.shape).
struct Regions {
  /// Checks all but the batch indices. `features` is the floating tensor that sets the call's type and device.
  void check(const Checks& checks, const char* features_name, const at::Tensor& features) const;
  /// Returns the RoIs, contiguous and in the compute type. On the CPU it rejects batch indices outside [0, batch_size).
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

/// Builds the Form over "input" and "rois" from three operator names. Without `contract`, the output is piecewise
/// constant in the RoIs.
Form region_form(const std::string& gather, const std::string& scatter, const std::string& contract = "");

/// Offers accelerate() the operator of this name in place of torchvision's, whose boxes are constants.
void offer_for_torchvision(const std::string& name);

}  // namespace foveal
