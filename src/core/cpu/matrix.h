#pragma once

#include <cstdint>

namespace foveal::cpu {

/// A row-major matrix, whose sizes are passed beside it.
template <typename T>
struct Matrix {
  T* data;
  int64_t stride;  // the leading dimension
};

}  // namespace foveal::cpu
