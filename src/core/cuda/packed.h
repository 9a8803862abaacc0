// Converts vectors of stored elements to float32 and back. A GPU converts 16-bit floats in packed pairs.
//
// There is no half2 arithmetic here, because every operator computes in float32 and rounds once.
#pragma once

#include "core/cuda/global_memory.h"
#include "core/element.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace foveal::cuda {

template <typename Stored, int kCount>
FOVEAL_PORTABLE void unpack(const Vector<Stored, kCount>& vector, float (&values)[kCount]) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Stored) == 2) {
    unsigned pairs[kCount / 2];
    memcpy(pairs, &vector, sizeof(pairs));
    FOVEAL_DEVICE_UNROLL
    for (int k = 0; k < kCount / 2; ++k) {
      const float2 pair = std::is_same_v<Stored, c10::Half>
                              ? __half22float2(reinterpret_cast<const __half2&>(pairs[k]))
                              : make_float2(__uint_as_float(pairs[k] << 16), __uint_as_float(pairs[k] & 0xFFFF0000));
      values[2 * k] = pair.x, values[2 * k + 1] = pair.y;
    }
  } else
#endif
  {
    FOVEAL_DEVICE_UNROLL
    for (int k = 0; k < kCount; ++k) values[k] = float(vector.elements[k]);
  }
}

/// Rounds to nearest even.
template <typename Stored, int kCount>
FOVEAL_PORTABLE Vector<Stored, kCount> packed_as(const float (&values)[kCount]) {
  Vector<Stored, kCount> vector;
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Stored) == 2) {
    FOVEAL_DEVICE_UNROLL
    for (int k = 0; k < kCount; k += 2) {
      const auto put = [&](const auto& pair) { memcpy(static_cast<void*>(vector.elements + k), &pair, sizeof(pair)); };
      std::is_same_v<Stored, c10::Half> ? put(__floats2half2_rn(values[k], values[k + 1]))
                                        : put(__floats2bfloat162_rn(values[k], values[k + 1]));
    }
  } else
#endif
  {
    FOVEAL_DEVICE_UNROLL
    for (int k = 0; k < kCount; ++k) vector.elements[k] = stored_as<Stored>(values[k]);
  }
  return vector;
}

}  // namespace foveal::cuda
