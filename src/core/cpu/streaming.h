// Non-temporal stores, for a result that is far larger than the cache. They avoid reading each line before it is
// written.
#pragma once

#include "core/cpu/interleave.h"
#include "core/cpu/simd.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Use one per thread. The destructor's fence makes its stores visible to other threads.
template <typename T>
class NonTemporalWriter {
 public:
  NonTemporalWriter() = default;
  NonTemporalWriter(const NonTemporalWriter&) = delete;
#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
  ~NonTemporalWriter() {
    step(/*steps=*/1);
    _mm_sfence();
  }
  static constexpr bool kCanStream = true;
#else
  static constexpr bool kCanStream = false;
#endif

  /// As deinterleave(). Only a dense block of whole cache lines is streamed.
  void write(const T* from, int64_t width, const Block& to) {
    const Block row = to.flattened();
    const int64_t count = row.lanes * row.columns;
    const bool is_planar = row.column_stride == 1 && row.lane_stride == row.columns;
    const bool is_interleaved = row.lane_stride == 1 && row.column_stride == row.lanes && row.lanes == width;
    const bool is_aligned = (reinterpret_cast<uintptr_t>(row.data) | count * sizeof(T)) % tuning::kCacheLine == 0;
    if (!kCanStream || row.element != kElementOf<T> || row.rows > 1 || !is_aligned || !(is_planar || is_interleaved)) {
      return deinterleave(from, width, to);
    }
    if (!is_planar) return stream(static_cast<T*>(row.data), from, {0, count});
    step(/*steps=*/1);
    Block staged = row;
    staged.data = stage_.reserve(count);
    deinterleave(from, width, staged);
    target_ = static_cast<T*>(row.data), pending_ = {0, count};
  }

  /// A planar block waits in a buffer, so that its stores can overlap the caller's next work. This issues a share of
  /// those that are left.
  FOVEAL_INLINE void step(int64_t steps) {
    if (pending_.size() == 0) return;
    const int64_t count = round_up(uint32_t(pending_.size()) / uint32_t(steps), tuning::kCacheLine / sizeof(T));
    stream(target_, stage_.data(), {pending_.begin, pending_.begin + count});
    pending_.begin += count;
  }

 private:
  FOVEAL_INLINE static void stream(T* to, const T* from, Range part) {
    for (int64_t i = part.begin; i < part.end; i += kLanes<T>) stream(to + i, load<T>(from + i));
  }

  FOVEAL_INLINE static void stream(T* to, Vec<T> value) {
#if defined(CPU_CAPABILITY_AVX512)
    _mm512_stream_ps(reinterpret_cast<float*>(to), at::vec::cast<float>(value));
#elif defined(CPU_CAPABILITY_AVX2)
    _mm256_stream_ps(reinterpret_cast<float*>(to), at::vec::cast<float>(value));
#else
    store(to, value);
#endif
  }

  Buffer<T> stage_;
  T* target_ = nullptr;
  Range pending_{};
};

}  // namespace foveal::cpu::FOVEAL_ISA
