#pragma once

#include <cstddef>
#include <cstdint>

#include "core/huge_pages.h"
#include "core/portable/tuning.h"
#include "core/services.h"

namespace foveal::cpu {

/// Prefetches the cache line of an element, which may lie beyond its buffer.
template <typename T>
inline __attribute__((always_inline)) void prefetch(const T* base, int64_t offset) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(base) + offset * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

/// Spreads the prefetches of a range over a loop's iterations. Issuing them all at once would stall, because a core has
/// few fill buffers.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(const void* data, int64_t bytes, int64_t steps)
      : data_(static_cast<const char*>(data)), bytes_(bytes), per_step_(bytes / steps + 1) {}

  __attribute__((always_inline)) void step() {
    for (due_ += per_step_; issued_ < due_ && issued_ < bytes_; issued_ += tuning::kCacheLine) prefetch(data_, issued_);
  }

  __attribute__((always_inline)) void finish() {
    due_ = bytes_;
    step();
  }

 private:
  const char* data_ = nullptr;
  int64_t bytes_ = 0, per_step_ = 0, due_ = 0, issued_ = 0;
};

/// Uninitialised scratch memory, aligned to a cache line. It comes from torch's allocator, so profilers count it.
template <typename T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t count) { reserve(count); }

  /// Makes room for `count` elements. Growing discards the contents.
  T* reserve(int64_t count) {
    if (count > capacity_) {
      memory_ = {};  // so that the old block and the new one never coexist
      memory_ = services.allocate(Device::kCpu, count * sizeof(T));
      prefer_huge_pages(memory_.get(), count * sizeof(T));
      capacity_ = count;
    }
    return data();
  }

  T* data() const { return static_cast<T*>(memory_.get()); }
  T& operator[](int64_t index) const { return data()[index]; }

 private:
  Memory memory_;
  int64_t capacity_ = 0;
};

}  // namespace foveal::cpu
