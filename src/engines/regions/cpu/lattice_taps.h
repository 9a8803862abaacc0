// The bilinear taps of a rotated RoI. Computing them is vectorised over samples, and applying them over channels.
//
// Taps are recomputed for each slab and never stored for a whole box, because that costs less than applying them.
#pragma once

#include <vector>

#include "engines/regions/cpu/slab.h"
#include "engines/regions/portable/schedule.h"
#include "geometry/rotated_bins.h"

namespace foveal::cpu::FOVEAL_ISA {

template <typename T>
class LatticeTaps {
 public:
  explicit LatticeTaps(const BinTile& tile) : tile_(tile) {}

  /// Computes taps in batches, and calls `apply()` after each. It covers the samples of the bin rows `rows` that may
  /// touch the map rows `band`. Bin indices are relative to `rows.begin`.
  template <typename Apply>
  FOVEAL_INLINE void for_each_batch(const geometry::Lattice<T>& lattice, const geometry::BoxDirections<T>& directions,
                                    Range rows, int64_t columns, Range band, const Apply& apply) {
    constexpr int64_t kLongRow = 4 * kLanes<T>;
    first_column_ = lattice.in_bin(0, tile_.first[0]).begin;
    const int64_t end_column = lattice.in_bin(0, tile_.first[0] + columns - 1).end;
    bin_of_column_.resize(std::max<int64_t>(end_column - first_column_, 0) + kLanes<T>);
    for (int64_t bin = 0; bin < columns; ++bin) {
      const geometry::Indices own = lattice.in_bin(0, tile_.first[0] + bin);
      for (int64_t column = own.begin; column < own.end; ++column)
        bin_of_column_[column - first_column_] = int32_t(bin);
    }
    count_ = 0;
    for (int64_t bin = rows.begin; bin < rows.end; ++bin) {
      const geometry::Indices own = lattice.in_bin(1, tile_.first[1] + bin);
      for (int64_t row = own.begin; row < own.end; ++row) {
        Range left{first_column_, end_column};
        if (left.size() >= kLongRow) {
          const geometry::Indices near = lattice.columns_near(row, band.begin, band.end);
          left = left.within({near.begin, near.end});
        }
        while (left.begin < left.end) {
          const int64_t count = std::min(left.end - left.begin, kBatch - count_);
          const auto first_bin = int32_t((bin - rows.begin) * columns);
          directions.count() == 0 ? plan<false>(lattice, directions, row, left.begin, count, first_bin)
                                  : plan<true>(lattice, directions, row, left.begin, count, first_bin);
          left.begin += count;
          if (count_ == kBatch) apply(), count_ = 0;
        }
      }
    }
    apply();
  }

  /// The range of bins that the current batch touches.
  Range bins() const {
    if (count_ == 0) return {0, 0};
    const auto [lowest, highest] = std::minmax_element(bin_, bin_ + count_);
    return {*lowest, *highest + 1};
  }

  /// Adds to `bins[bin][slab.width]`.
  void gather(const Slab<T>& slab, T* bins) const {
    with_lanes(slab, [&](const auto& for_each_vector) __attribute__((always_inline)) {
      for (int64_t i = 0, count = count_; i < count; ++i) {
        if (y_[0][i] < 0) continue;
        const T *top = slab.row(y_[0][i]), *bottom = slab.row(y_[1][i]);
        const int64_t left = x_[0][i] * slab.pixel_stride, right = x_[1][i] * slab.pixel_stride;
        const Vec<T> weights[4] = {weights_[0][i], weights_[1][i], weights_[2][i], weights_[3][i]};
        T* sums = bins + bin_[i] * slab.width;
        for_each_vector([&](int64_t lane) __attribute__((always_inline)) {
          Vec<T> sum = weights[0] * load<T>(top + left + lane);
          sum = fmadd(weights[1], load<T>(top + right + lane), sum);
          sum = fmadd(weights[2], load<T>(bottom + left + lane), sum);
          sum = fmadd(weights[3], load<T>(bottom + right + lane), sum);
          store(sums + lane, load<T>(sums + lane) + sum);
        });
      }
    });
  }

  /// The transpose of gather(). It writes only the map rows in `band`.
  void scatter(const Slab<T>& slab, Range band, const T* bins) const {
    with_lanes(slab, [&](const auto& for_each_vector) __attribute__((always_inline)) {
      for_each_row_of_taps(band, [&](int64_t i, int k) __attribute__((always_inline)) {
        T* row = slab.data + (y_[k][i] - slab.origin) * slab.row_stride;
        T *left = row + x_[0][i] * slab.pixel_stride, *right = row + x_[1][i] * slab.pixel_stride;
        const Vec<T> weights[2] = {weights_[2 * k][i], weights_[2 * k + 1][i]};
        const T* values = bins + bin_[i] * slab.width;
        for_each_vector([&](int64_t lane) __attribute__((always_inline)) {
          const Vec<T> value = load<T>(values + lane);
          store(left + lane, fmadd(weights[0], value, load<T>(left + lane)));
          store(right + lane, fmadd(weights[1], value, load<T>(right + lane)));
        });
      });
    });
  }

  /// The gather and the scatter for planar maps. `bins` is [bin][kLanes].
  void gather(const Block& planes, T* bins) const {
    dispatch_pixel_type<T>(planes.element, [&]<typename Stored>(Stored) {
      for (int64_t i = 0, count = count_; i < count; ++i) {
        if (y_[0][i] < 0) continue;
        const Stored* pixels[4];
        for (int tap = 0; tap < 4; ++tap) pixels[tap] = &planes.at<Stored>(0, y_[tap / 2][i], x_[tap % 2][i]);
        for (int64_t lane = 0; lane < planes.lanes; ++lane) {
          T sum = 0;
          for (int tap = 0; tap < 4; ++tap) sum += weights_[tap][i] * T(pixels[tap][lane * planes.lane_stride]);
          bins[int64_t{bin_[i]} * kLanes<T> + lane] += sum;
        }
      }
    });
  }

  void scatter_to_plane(const Slab<T>& plane, Range band, const T* bins) const {
    for_each_row_of_taps(band, [&](int64_t i, int k) {
      for (int j = 0; j < 2; ++j)
        plane.row(y_[k][i])[x_[j][i]] += weights_[2 * k + j][i] * bins[int64_t{bin_[i]} * kLanes<T>];
    });
  }

 private:
  static constexpr int64_t kBatch = 256, kRoom = kBatch + kLanes<T>;

  template <bool kMoves>
  __attribute__((noinline)) FOVEAL_FLATTEN void plan(const geometry::Lattice<T>& lattice,
                                                     const geometry::BoxDirections<T>& directions, int64_t row,
                                                     int64_t first, int64_t count, int32_t first_bin) {
    const int64_t start = std::exchange(count_, count_ + count);
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      const Vec<T> columns = Vec<T>(T(first + i)) + Vec<T>::arange(T(0), T(1));
      const auto sample = lattice.sample(columns, Vec<T>(T(row)), kMoves ? directions : geometry::BoxDirections<T>());
      for (int k = 0; k < 2; ++k)
        store_integers(x_[k] + start + i, sample.x[k]), store_integers(y_[k] + start + i, sample.y[k]);
      for (int tap = 0; tap < 4; ++tap) store(weights_[tap] + start + i, sample.weights[tap]);
      const int32_t* __restrict own_bins = &bin_of_column_[first + i - first_column_];
      FOVEAL_VECTORIZE
      for (int lane = 0; lane < kLanes<T>; ++lane) bin_[start + i + lane] = first_bin + own_bins[lane];
    }
  }

  /// Calls `body(for_each_vector)`, whose loop over a pixel's lanes is unrolled for the usual widths.
  template <typename Body>
  FOVEAL_INLINE static void with_lanes(const Slab<T>& slab, const Body& body) {
    constexpr int64_t kWide = int64_t{kWideVectors} * kLanes<T>;
    const auto in_steps = [&](int64_t step, int64_t width) __attribute__((always_inline)) {
      body([=](const auto& visit) __attribute__((always_inline)) {
        for (int64_t first = 0; first < width; first += step) {
          FOVEAL_UNROLL
          for (int64_t lane = 0; lane < step; lane += kLanes<T>) visit(first + lane);
        }
      });
    };
    if (slab.width == kLanes<T>) return in_steps(kLanes<T>, kLanes<T>);
    slab.width == kWide ? in_steps(kWide, kWide) : in_steps(kWide, slab.width);
  }

  template <typename Visit>
  FOVEAL_INLINE void for_each_row_of_taps(Range band, const Visit& visit) const {
    for (int64_t i = 0, count = count_; i < count; ++i) {
      if (y_[0][i] < 0) continue;
      if (band.contains(y_[0][i])) visit(i, 0);
      if (band.contains(y_[1][i])) visit(i, 1);
    }
  }

  alignas(64) T weights_[4][kRoom];
  int32_t x_[2][kRoom], y_[2][kRoom], bin_[kRoom];
  const BinTile& tile_;
  int64_t count_ = 0, first_column_ = 0;
  std::vector<int32_t> bin_of_column_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
