#include "family.h"

namespace foveal::fuzz {
namespace {

Arguments aggregation_call(Draw& draw) {
  const int64_t images = draw.one_of<int64_t>({1, 2, 0}), groups = draw.between(1, 3), channels = groups * draw.count();
  const Window window = draw_window(draw, 2);
  const int64_t rows = window.positions[0], columns = window.positions[1], steps = window.size[0] * window.size[1];
  const at::ScalarType type = draw.feature_type();
  const at::Tensor offset = draw.tensor({images, rows, columns, groups, steps, 2}, draw.coordinate_type(), -3, 3);
  return {{"input", draw.tensor({images, window.extent[0], window.extent[1], channels}, type)},
          {"offset", offset},
          {"mask", draw.tensor({images, rows, columns, groups, steps}, draw.coordinate_type())},
          {"grad", draw.tensor({images, rows, columns, channels}, type)},
          {"directions", draw.directions(offset)},
          {"kernel_size", window.size},
          {"stride", window.stride},
          {"padding", window.padding},
          {"dilation", window.dilation},
          {"offset_scale", draw.one_of({1.0, 2.5, 0.0})},
          {"output_mask", draw.flags(3)}};
}

const Family deform_aggregate("deform_aggregate", aggregation_call);

}  // namespace
}  // namespace foveal::fuzz
