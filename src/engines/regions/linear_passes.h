// The three passes of the region operators that are linear in the features. An operator only says how it bins.
#pragma once

#include <vector>

#include "engines/regions/arguments.h"
#include "engines/regions/job.h"

namespace foveal {

/// The sizes and the format of a map's gradient. One that is not wanted comes back with no images.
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
