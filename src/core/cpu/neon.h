// The operations that at::vec leaves to loops or to memcpy() on 64-bit Arm. load_store.h and simd.h choose them.
#pragma once

#ifdef __aarch64__
#include <arm_neon.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <cstdint>
#include <cstring>
#include <utility>

namespace foveal::cpu::neon {

inline float32x4_t widen(const uint8_t* from) {
  uint32_t bytes = 0;
  std::memcpy(&bytes, from, sizeof(bytes));
  return vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes)))));
}

inline float32x4_t widen(const c10::Half* from) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->x)));
}

inline float32x4_t widen(const c10::BFloat16* from) {
  return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(&from->x), 16));
}

/// Rounds to even and saturates, with 0 for NaN.
inline void narrow(uint8_t* to, float32x4_t value) {
  const uint16x4_t halves = vqmovn_u32(vcvtnq_u32_f32(value));
  const uint32_t bytes = vget_lane_u32(vreinterpret_u32_u8(vqmovn_u16(vcombine_u16(halves, halves))), 0);
  std::memcpy(to, &bytes, sizeof(bytes));
}

/// Loads `count` < 4 elements, and zeroes the other lanes.
inline float32x4_t load_partial(const float* from, int64_t count) {
  const float32x2_t zeros = vdup_n_f32(0);
  if (count < 2) return vcombine_f32(count == 1 ? vld1_lane_f32(from, zeros, 0) : zeros, zeros);
  return vcombine_f32(vld1_f32(from), count == 3 ? vld1_lane_f32(from + 2, zeros, 0) : zeros);
}

inline void store_partial(float* to, float32x4_t value, int64_t count) {
  if (count == 1) vst1q_lane_f32(to, value, 0);
  if (count >= 2) vst1_f32(to, vget_low_f32(value));
  if (count == 3) vst1q_lane_f32(to + 2, value, 2);
}

inline uint32_t movemask(float32x4_t mask) {
  return vaddvq_u32(vandq_u32(vreinterpretq_u32_f32(mask), uint32x4_t{1, 2, 4, 8}));
}

inline std::pair<float32x4_t, float32x4_t> unzip2(float32x4_t a, float32x4_t b) {
  return {vuzp1q_f32(a, b), vuzp2q_f32(a, b)};
}

inline std::pair<float64x2_t, float64x2_t> unzip2(float64x2_t a, float64x2_t b) {
  return {vuzp1q_f64(a, b), vuzp2q_f64(a, b)};
}

inline std::pair<float32x4_t, float32x4_t> zip2(float32x4_t even, float32x4_t odd) {
  return {vzip1q_f32(even, odd), vzip2q_f32(even, odd)};
}

inline std::pair<float64x2_t, float64x2_t> zip2(float64x2_t even, float64x2_t odd) {
  return {vzip1q_f64(even, odd), vzip2q_f64(even, odd)};
}

}  // namespace foveal::cpu::neon
#endif
