#pragma once

#include <cstdint>

#include "core/element.h"

namespace foveal {

/// A tensor as kernels see it. Strides count elements, and may be anything from 0 up.
struct View {
  static constexpr int kMaxRank = 7;

  template <typename T>
  FOVEAL_PORTABLE T* as() const {
    return static_cast<T*>(data);
  }

  FOVEAL_PORTABLE void* address(int64_t offset) const { return as<char>() + offset * bytes_of(element); }

  int64_t elements() const {
    int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= size[axis];
    return count;
  }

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

}  // namespace foveal
