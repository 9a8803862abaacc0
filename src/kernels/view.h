#pragma once

#include <cstdint>

#include "geometry/portable.h"

namespace foveal {

enum class Element : uint8_t { kFloat, kDouble, kHalf, kBFloat16, kInt32, kInt64 };

template <typename T>
inline constexpr Element kElementOf = sizeof(T) == 8 ? Element::kDouble : Element::kFloat;

FOVEAL_PORTABLE int64_t bytes_of(Element element) {
  if (element == Element::kDouble || element == Element::kInt64) return 8;
  return element == Element::kHalf || element == Element::kBFloat16 ? 2 : 4;
}

/// A tensor as kernels see it. Strides count elements, and may be anything from 0 up.
struct View {
  static constexpr int kMaxRank = 7;

  template <typename T>
  FOVEAL_PORTABLE T* as() const {
    return static_cast<T*>(data);
  }

  FOVEAL_PORTABLE void* address(int64_t offset) const { return as<char>() + offset * bytes_of(element); }

  /// The memory behind the view, in which an expanded axis counts once.
  int64_t stored_bytes() const {
    int64_t bytes = bytes_of(element);
    for (int axis = 0; axis < rank; ++axis) bytes *= stride[axis] == 0 ? 1 : size[axis];
    return bytes;
  }

  void* data = nullptr;
  Element element = Element::kFloat;
  int rank = 0;
  int64_t size[kMaxRank] = {};
  int64_t stride[kMaxRank] = {};
};

/// Which of its three tensors a sampling job computes from the other two.
enum class Pass : uint8_t {
  kGather,    // the samples
  kScatter,   // the maps
  kContract,  // the coordinates' gradient
};

/// Calls `body` with a value of the type in which features of that element type are computed.
template <typename Body>
void in_compute_type(Element element, const Body& body) {
  element == Element::kDouble ? body(double{}) : body(float{});
}

}  // namespace foveal
