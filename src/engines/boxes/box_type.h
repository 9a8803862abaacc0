#pragma once

#include "core/element.h"

namespace foveal {

/// dispatch_compute_type() for boxes. It skips the float32 instantiation if the overlap always takes float64 boxes.
template <typename Overlap, typename Body>
void dispatch_box_type(Element element, const Body& body) {
  if constexpr (requires { Overlap::kIsAlwaysDouble; }) {
    body(double{});
  } else {
    dispatch_compute_type(element, body);
  }
}

}  // namespace foveal
