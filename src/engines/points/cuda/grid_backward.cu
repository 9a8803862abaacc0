#include "engines/points/cuda/grid_source.h"

namespace foveal::cuda {

template void differentiate_points<2>(Device, const PointsJob&, const GridSource&);
template void differentiate_points<3>(Device, const PointsJob&, const GridSource&);

}  // namespace foveal::cuda
