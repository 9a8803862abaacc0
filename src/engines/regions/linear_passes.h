// The gather, scatter and contraction of the RoI operators that are linear in the features. An operator supplies only
// its Binning. Each map is (N, C, [D,] H, W), and `grad` has the output's shape, (K, C, [PD,] PH, PW).
#pragma once

#include <vector>

#include "engines/regions/arguments.h"
#include "engines/regions/job.h"

namespace foveal {

/// The sizes and memory format of a map's gradient. One that is not wanted is returned with N = 0.
struct MapGradient {
  c10::SymDimVector sizes;
  bool channels_last;
  bool is_wanted = true;
};

struct LinearRegions {
  at::Tensor gather(at::TensorList maps, bool contiguous) const;
  std::vector<at::Tensor> scatter(const at::Tensor& grad, c10::ArrayRef<MapGradient> maps) const;
  at::Tensor contract(const at::Tensor& grad, at::TensorList maps) const;

  Checks checks;
  Regions regions;
  std::vector<double> scales;  // one for each map
  Binning binning;
  const char* maps_name = "input";
};

}  // namespace foveal
