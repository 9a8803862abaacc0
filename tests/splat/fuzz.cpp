#include "family.h"

namespace foveal::fuzz {
namespace {

Arguments splat_call(Draw& draw) {
  Sizes sizes{draw.one_of<int64_t>({1, 2, 0}), draw.count(), draw.extent(), draw.extent()};
  if (draw.flag()) sizes.insert(sizes.begin() + 2, draw.between(1, 3));
  const at::ScalarType type = draw.feature_type();
  Arguments call{{"input", draw.tensor(sizes, type)},
                 {"grad", draw.tensor(sizes, type)},
                 {"output_mask", draw.flags(2)},
                 {"channels_last", draw.flag()},
                 {"contiguous", draw.flag()}};
  sizes[1] = 1;
  call["weight"] = draw.tensor(sizes, draw.coordinate_type());
  sizes[1] = std::ssize(sizes) - 2;
  add_points(draw, call, "flow", draw.tensor(sizes, draw.coordinate_type(), -4, 4));
  return call;
}

const Family splat("splat", splat_call);

}  // namespace
}  // namespace foveal::fuzz
