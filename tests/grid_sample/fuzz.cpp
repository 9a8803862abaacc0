#include "family.h"

namespace foveal::fuzz {
namespace {

Arguments grid_call(Draw& draw) {
  const int64_t images = draw.one_of<int64_t>({1, 2, 0}), channels = draw.count(), rank = draw.between(2, 3);
  Sizes map{images, channels, draw.extent(), draw.extent()}, points{draw.between(1, 5), draw.count()};
  if (rank == 3) map.insert(map.begin() + 2, draw.between(1, 5));
  if (rank == 3) points.insert(points.begin(), draw.between(1, 2));
  Sizes samples{images, channels}, grid_sizes{images};
  for (Sizes* sizes : {&samples, &grid_sizes}) sizes->insert(sizes->end(), points.begin(), points.end());
  grid_sizes.push_back(rank);
  const at::ScalarType type = draw.feature_type();
  const double reach = draw.one_of({0.8, 1.3, 6.0});
  const at::Tensor grid = draw.tensor(grid_sizes, draw.coordinate_type(), -reach, reach);
  return {{"input", draw.tensor(map, type)},
          {"grid", grid},
          {"grad", draw.tensor(samples, type)},
          {"directions", draw.directions(grid)},
          {"interpolation_mode", draw.between(0, 2)},
          {"padding_mode", draw.between(0, 2)},
          {"align_corners", draw.flag()},
          {"output_mask", draw.flags(2)},
          {"channels_last", draw.flag()},
          {"contiguous", draw.flag()}};
}

const Family grid_sample("grid_sample", grid_call);

}  // namespace
}  // namespace foveal::fuzz
