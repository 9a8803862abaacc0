#pragma once

#include "core/backend.h"
#include "core/view.h"
#include "geometry/box_formats.h"

namespace foveal {

struct ConversionJob {
  FOVEAL_PORTABLE void convert(int64_t index) const {
    double row[8] = {}, result[8] = {};
    for (int column = 0; column < 8; ++column) {
      if (column >= boxes.size[1]) continue;
      const int64_t offset = index * boxes.stride[0] + column * boxes.stride[1];
      row[column] = boxes.element == Element::kDouble ? boxes.as<double>()[offset] : boxes.as<float>()[offset];
    }
    geometry::convert_box(conversion, row, result);
    for (int column = 0; column < 8; ++column) {
      if (column < basic.size[1]) basic.as<double>()[index * basic.size[1] + column] = result[column];
    }
  }

  geometry::Conversion conversion;
  View boxes;  // (K, k), float32 or float64
  View basic;  // result: (K, 4), (K, 5) or (K, 8), contiguous float64
};

}  // namespace foveal
