#pragma once

#include <algorithm>

#include "core/portable/memory.h"
#include "engines/regions/cpu/slab.h"
#include "engines/regions/portable/schedule.h"

namespace foveal::cpu::FOVEAL_ISA {

/// A slab stored as a ring buffer of rows. A row is interleaved just before the first box that needs it, and overwrites
/// one that no later box needs.
template <typename T>
class SlabRing {
 public:
  void start(const Block& planes, const Coverage& coverage, int64_t capacity, int64_t width) {
    planes_ = planes;
    coverage_ = &coverage;
    const int64_t row_stride = planes.columns * width;
    slab_ = {memory_.reserve(capacity * row_stride), row_stride, width, width, 0, capacity};
    next_row_ = 0;
  }

  /// Loads the missing `rows` into the ring. `rows.begin` must not decrease between calls.
  const Slab<T>& reach(Range rows) {
    for (next_row_ = std::max(next_row_, rows.begin); next_row_ < rows.end; ++next_row_) {
      slab_.origin = next_row_ - next_row_ % slab_.capacity;
      coverage_->for_each_run(next_row_, [&](Range columns, bool is_covered) {
        if (!is_covered) return;
        interleave(planes_.crop({next_row_, next_row_ + 1}, columns),
                   slab_.row(next_row_) + columns.begin * slab_.width, slab_.width);
      });
    }
    return slab_;
  }

 private:
  Block planes_{};
  const Coverage* coverage_ = nullptr;
  Buffer<T> memory_;
  Slab<T> slab_{};
  int64_t next_row_ = 0;
};

}  // namespace foveal::cpu::FOVEAL_ISA
