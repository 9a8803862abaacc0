#pragma once

#include <cstring>

#include "core/portable/memory.h"
#include "engines/regions/cpu/slab.h"
#include "engines/regions/portable/schedule.h"

namespace foveal::cpu::FOVEAL_ISA {

/// The sums for a band of rows and a few channels of the input gradient. flush() rounds each
/// sum to the output type and stores it once. Planes of type T need neither, and hold their own sums.
template <typename T>
class Accumulator {
 public:
  /// Starts a zeroed tile. Its layout is [row][column][width], or planar if `width` is 1.
  void start(const Block& planes, Range band, const Coverage& coverage, int64_t width) {
    planes_ = planes;
    band_ = band;
    coverage_ = &coverage;
    layers_ = width == 1 ? planes.lanes : 1;
    is_in_place_ = width == 1 && planes.element == kElementOf<T> && planes.column_stride == 1;
    if (is_in_place_) {
      slab_ = {static_cast<T*>(planes.crop(band).data), planes.row_stride, 1, 1, band.begin};
      layer_stride_ = planes.lane_stride;
      return fill_with_zeros(planes.crop(band));
    }
    const int64_t row_stride = planes.columns * width;
    layer_stride_ = band.size() * row_stride;
    slab_ = {memory_.reserve(layers_ * layer_stride_), row_stride, width, width, band.begin};
    int64_t covered = 0;
    for_each_run([&](T* sums, const Block& target, bool is_covered) {
      if (is_covered) std::memset(sums, 0, target.columns * width * sizeof(T)), covered += target.columns;
    });
    is_sparse_ = 2 * covered < layers_ * band.size() * planes.columns;
  }

  bool is_interleaved() const { return slab_.width > 1; }
  Range band() const { return band_; }

  Slab<T> layer(int64_t index = 0) const {
    Slab<T> slab = slab_;
    slab.data += index * layer_stride_;
    return slab;
  }

  /// With `is_cleared`, the planes hold zeros already.
  void flush(bool is_cleared) const {
    if (is_in_place_) return;
    if (is_sparse_ && !is_cleared)
      fill_with_zeros(planes_.crop(band_));  // which is several times as fast as run by run
    for_each_run([&](const T* sums, const Block& target, bool is_covered) {
      if (is_covered) return deinterleave(sums, slab_.width, target);
      if (!is_sparse_ && !is_cleared) fill_with_zeros(target);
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
  int64_t layers_ = 0, layer_stride_ = 0;
  bool is_in_place_ = false, is_sparse_ = false;
  Buffer<T> memory_;
  Slab<T> slab_{};
};

}  // namespace foveal::cpu::FOVEAL_ISA
