#pragma once

#include <cstring>

#include "core/portable/memory.h"
#include "engines/regions/cpu/slab.h"
#include "engines/regions/portable/schedule.h"

namespace foveal::cpu::FOVEAL_ISA {

/// The sums for a band of rows and a few channels of the input gradient. flush() rounds each
/// sum to the output type and stores it once.
template <typename T>
class Accumulator {
 public:
  /// Starts a zeroed tile. Its layout is [row][column][width], or planar if `width` is 1.
  void start(const Block& planes, Range band, const Coverage& coverage, int64_t width) {
    planes_ = planes;
    band_ = band;
    coverage_ = &coverage;
    layers_ = width == 1 ? planes.lanes : 1;
    const int64_t row_stride = planes.columns * width;
    slab_ = {memory_.reserve(layers_ * band.size() * row_stride), row_stride, width, width, band.begin};
    for_each_run([&](T* sums, const Block& target, bool is_covered) {
      if (is_covered) std::memset(sums, 0, target.columns * width * sizeof(T));
    });
  }

  bool is_interleaved() const { return slab_.width > 1; }
  Range band() const { return band_; }

  Slab<T> layer(int64_t index = 0) const {
    Slab<T> slab = slab_;
    slab.data += index * band_.size() * slab.row_stride;
    return slab;
  }

  void flush() const {
    for_each_run([&](const T* sums, const Block& target, bool is_covered) {
      is_covered ? deinterleave(sums, slab_.width, target) : fill_with_zeros(target);
    });
  }

 private:
  template <typename Visit>
  void for_each_run(const Visit& visit) const {
    for (int64_t index = 0; index < layers_; ++index) {
      const Block planes = is_interleaved() ? planes_ : planes_.select({index, index + 1});
      for (int64_t y = band_.begin; y < band_.end; ++y) {
        coverage_->for_each_run(y, [&](Range columns, bool is_covered) {
          visit(layer(index).row(y) + columns.begin * slab_.width, planes.crop({y, y + 1}, columns), is_covered);
        });
      }
    }
  }

  Block planes_{};
  Range band_{};
  const Coverage* coverage_ = nullptr;
  int64_t layers_ = 0;
  Buffer<T> memory_;
  Slab<T> slab_{};
};

}  // namespace foveal::cpu::FOVEAL_ISA
