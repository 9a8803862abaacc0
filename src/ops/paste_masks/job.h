#pragma once

#include "core/backend.h"
#include "core/view.h"
#include "geometry/pasting.h"

namespace foveal {

struct PasteJob {
  template <typename T>
  geometry::PastedBoxes<T> pasted() const {
    return {boxes.as<T>(),
            directions.as<T>(),
            boxes.size[0],
            int(directions.size[0]),
            {int32_t(masks.size[2]), int32_t(masks.size[1])}};
  }

  bool scatters;
  View masks;             // (K, h, w). In a scatter it is the result: contiguous, in the compute type.
  View boxes;             // (K, 4), contiguous, in the compute type
  View directions;        // (order, K, 4), likewise, or without data
  View pictures;          // (K, H, W): the contiguous result, or its gradient
  bool* flags = nullptr;  // (K, H, W): the result if there is a threshold, in place of `pictures`' data
  double threshold = 0;
  bool is_cleared = false;  // whether the result starts as zeros
};

}  // namespace foveal
