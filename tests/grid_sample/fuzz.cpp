#include "family.h"

namespace foveal::fuzz {
namespace {

Arguments grid_call(Draw& draw) {
  Sizes sizes;
  Arguments call = sampling_arguments(draw, sizes);
  if (sizes[0] > 1 && draw.one_in(3)) call["input"] = call["input"].toTensor().narrow(0, 1, 1);
  if (draw.one_in(17)) {
    sizes.back() = 0;
    call["grad"] = call["grad"].toTensor().narrow(-1, 0, 0);
  }
  sizes.push_back(std::ssize(sizes) - 1);
  const double reach = draw.one_of({0.8, 1.3, 6.0});
  add_points(draw, call, "grid", draw.tensor(sizes, draw.coordinate_type(), -reach, reach));
  call["align_corners"] = draw.flag();
  return call;
}

const Family grid_sample("grid_sample", grid_call);

}  // namespace
}  // namespace foveal::fuzz
