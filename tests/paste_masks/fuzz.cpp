#include "family.h"

namespace foveal::fuzz {
namespace {

const Family paste_masks("paste_masks", [](Draw& draw) -> Arguments {
  const int64_t count = draw.between(0, 5), height = draw.extent(), width = draw.extent();
  const at::ScalarType type = draw.feature_type();
  const at::Tensor boxes = draw.tensor({count, 4}, draw.coordinate_type(), -5, double(std::max(height, width) + 5));
  return {{"masks", draw.tensor({count, draw.extent(), draw.extent()}, type)},
          {"boxes", boxes},
          {"grad", draw.tensor({count, height, width}, type)},
          {"height", height},
          {"width", width},
          {"threshold", draw.flag() ? c10::IValue(0.5) : c10::IValue()},
          {"output_mask", draw.flags(2)},
          {"directions", draw.directions(boxes)}};
});

}  // namespace
}  // namespace foveal::fuzz
