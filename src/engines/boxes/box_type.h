#pragma once

#include "core/element.h"

namespace foveal {

/// As in_compute_type(), for the boxes of an overlap. One whose boxes are always converted needs no float32 kernels.
template <typename Overlap, typename Body>
void in_box_type(Element element, const Body& body) {
  if constexpr (requires { Overlap::kIsAlwaysDouble; }) {
    body(double{});
  } else {
    in_compute_type(element, body);
  }
}

}  // namespace foveal
