#include "family.h"

namespace foveal::fuzz {
namespace {

Arguments flow_call(Draw& draw) {
  Sizes sizes;
  Arguments call = sampling_arguments(draw, sizes);
  sizes.insert(sizes.begin() + 1, std::ssize(sizes) - 1);
  const double reach = draw.one_of({0.8, 4.0, 60.0});
  add_points(draw, call, "flow", draw.tensor(sizes, draw.coordinate_type(), -reach, reach));
  return call;
}

const Family flow_warp("flow_warp", flow_call);

}  // namespace
}  // namespace foveal::fuzz
