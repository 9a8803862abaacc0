#include "engines/points/cuda/grid_source.h"

namespace foveal::cuda {

template void sample_points<2, true>(Device, const PointsJob&, const GridSource&);
template void sample_points<3, true>(Device, const PointsJob&, const GridSource&);

}  // namespace foveal::cuda
