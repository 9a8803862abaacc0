#include "family.h"

namespace foveal::fuzz {
namespace {

Arguments correlation_call(Draw& draw) {
  const int64_t images = draw.one_of<int64_t>({1, 2, 0}), channels = draw.count(),
                radius = draw.one_of<int64_t>({1, 0, 2, 6}), radius_x = draw.one_of<int64_t>({radius, 0, 5});
  const int64_t rows = draw.between(1, 9), columns = draw.extent();
  const at::ScalarType type = draw.feature_type();
  Arguments call{{"input1", draw.tensor({images, channels, rows, columns}, type)},
                 {"input2", draw.tensor({images, channels, rows, columns}, type)},
                 {"grad", draw.tensor({images, 2 * radius + 1, 2 * radius_x + 1, rows, columns}, type)},
                 {"radius", radius},
                 {"radius_x", radius_x},
                 {"dilation", draw.one_of<int64_t>({1, 2, 1, 32768})},
                 {"coordinates", {}},
                 {"directions", {}},
                 {"output_mask", draw.flags(3)},
                 {"channels_last", draw.flags(2)}};
  if (draw.one_in(3)) return call;
  const at::Tensor coordinates =
      draw.tensor({images, 2, rows, columns}, draw.coordinate_type(), -2, draw.one_of({3.0, 30.0}));
  call["input2"] = draw.tensor({images, channels, draw.extent(), draw.extent()}, type);
  call["coordinates"] = coordinates;
  call["directions"] = draw.directions(coordinates);
  return call;
}

const Family correlation("correlation", correlation_call);

}  // namespace
}  // namespace foveal::fuzz
