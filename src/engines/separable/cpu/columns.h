// The pass along x. A vector's lanes are channels if those fill it. Otherwise they are rows, which are transposed on
// the way in and out. Either way a tap is one load, for any step and any number of taps.
#pragma once

#include "core/cpu/simd.h"
#include "core/portable/memory.h"
#include "engines/separable/cpu/plan.h"

namespace foveal::cpu::FOVEAL_ISA {

/// `from` is [pixel][size] and starts at pixel `origin`, and `to` is [result][size]. `size` is whole vectors.
template <int kVectors, typename T, typename Stored>
FOVEAL_INLINE void weigh_pixels(const Table<T>& table, Range results, int64_t origin, int64_t size, const Stored* from,
                                T* to) {
  const geometry::TapRange* const all_taps = table.taps.data();
  const int64_t width = table.width;
  const T* weights = table.weights_of(results.begin);
  for (int64_t i = results.begin; i < results.end; ++i, weights += width) {
    const geometry::TapRange taps = all_taps[i];
    const Stored* pixels = from + (taps.first - origin) * size;
    const auto sum = [&](int count) __attribute__((always_inline)) {
      for (int64_t lane = 0; lane < size; lane += kVectors * kLanes<T>, to += kVectors * kLanes<T>) {
        Vec<T> sums[kVectors];
        for (Vec<T>& own : sums) own = Vec<T>(0);
        _Pragma("GCC unroll 4") for (int k = 0; k < count; ++k) {
          FOVEAL_UNROLL
          for (int v = 0; v < kVectors; ++v)
            sums[v] = fmadd(Vec<T>(weights[k]), load<T>(pixels + k * size + lane + v * kLanes<T>), sums[v]);
        }
        FOVEAL_UNROLL
        for (int v = 0; v < kVectors; ++v) store(to + v * kLanes<T>, sums[v]);
      }
    };
    if (kHasVectorRegisters && taps.count == 2) {
      sum(2);
    } else {
      kHasVectorRegisters&& taps.count == 4 ? sum(4) : sum(taps.count);
    }
  }
}

template <typename T, typename Stored>
__attribute__((noinline)) FOVEAL_FLATTEN void weigh_pixels(const Table<T>& table, Range results, int64_t origin,
                                                           int64_t size, const Stored* from, T* to) {
  if constexpr (kHasVectorRegisters && std::is_same_v<T, Stored>) {
    if (size == kLanes<T>) return weigh_pixels<1>(table, results, origin, kLanes<T>, from, to);
    if (size == 3 * kLanes<T>) return weigh_pixels<3>(table, results, origin, 3 * kLanes<T>, from, to);
    if (size % (4 * kLanes<T>) == 0) return weigh_pixels<4>(table, results, origin, size, from, to);
  }
  weigh_pixels<1>(table, results, origin, size, from, to);
}

/// From a vector's number of rows to [element][row]. `to` has room for whole squares.
template <typename T, typename Stored>
__attribute__((noinline)) FOVEAL_FLATTEN void transpose_rows(const Stored* const* given, int64_t size, T* to) {
  const Stored* rows[kLanes<T>];
  std::copy_n(given, kLanes<T>, rows);
  const auto move = [&](int64_t first, int64_t count) __attribute__((always_inline)) {
    Square<T> square;
    FOVEAL_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) square[i] = load<T>(rows[i] + first, count);
    transpose<T>(square);
    FOVEAL_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) store(to + (first + i) * kLanes<T>, square[i]);
  };
  if (size < kLanes<T>) return move(0, size);
  for (int64_t first = 0; first < size; first += kLanes<T>) move(std::min(first, size - kLanes<T>), kLanes<T>);
}

/// The reverse. Both sides have room for whole squares.
template <typename T>
__attribute__((noinline)) FOVEAL_FLATTEN void transpose_back(const T* from, int64_t size, T* const* given,
                                                             int64_t first_element) {
  T* rows[kLanes<T>];
  for (int i = 0; i < kLanes<T>; ++i) rows[i] = given[i] + first_element;
  for (int64_t first = 0; first < size; first += kLanes<T>) {
    Square<T> square;
    FOVEAL_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) square[i] = load<T>(from + (first + i) * kLanes<T>);
    transpose<T>(square);
    FOVEAL_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) store(rows[i] + first, square[i]);
  }
}

/// One thread's pass over the columns of a tile. It goes piece by piece, so that what is transposed stays in L1.
template <typename T>
class ColumnPass {
 public:
  explicit ColumnPass(const SeparablePlan<T>& plan) : table_(plan.x), pixel_(plan.pixel) {}

  /// Returns the pixels that these results read.
  Range start(Range results) {
    if (!pieces_.empty() && results.begin == results_.begin) return pixels_;
    results_ = results, pixels_ = table_.reach(results);
    pieces_.clear();
    const double spread = 1 + double(pixels_.size()) / double(results.size());
    const auto fitting = int64_t(double(tuning::kL1Bytes) / (spread * double(pixel_ * sizeof(Vec<T>))));
    const int64_t step = round_up(std::max(fitting, 2 * table_.width), kLanes<T>);
    for (int64_t first = results.begin; first < results.end; first += step) {
      const Range own{first, std::min(first + step, results.end)}, read = table_.reach(own);
      pieces_.push_back({own, read.size() > 0 ? read : Range{pixels_.begin, pixels_.begin}});
    }
    return pixels_;
  }

  /// The rows of `from` start at the first pixel that is read. Those of `to` have room for whole vectors. Both lists
  /// have room for a vector's number of rows.
  template <typename Stored>
  void run(const Stored** from, T** to, int64_t count) {
    if (pixel_ % kLanes<T> == 0) {
      for (int64_t row = 0; row < count; ++row)
        weigh_pixels(table_, results_, pixels_.begin, pixel_, from[row], to[row]);
      return;
    }
    std::fill(from + count, from + kLanes<T>, from[count - 1]);
    std::fill(to + count, to + kLanes<T>, to[count - 1]);
    for (const auto& [results, pixels] : pieces_) {
      const Stored* starts[kLanes<T>];
      for (int i = 0; i < kLanes<T>; ++i) starts[i] = from[i] + (pixels.begin - pixels_.begin) * pixel_;
      T* const read = read_.reserve((pixels.size() * pixel_ + kLanes<T>)*kLanes<T>);
      T* const sums = sums_.reserve((results.size() * pixel_ + kLanes<T>)*kLanes<T>);
      transpose_rows(starts, pixels.size() * pixel_, read);
      weigh_pixels(table_, results, pixels.begin, pixel_ * kLanes<T>, read, sums);
      transpose_back(sums, results.size() * pixel_, to, (results.begin - results_.begin) * pixel_);
    }
  }

 private:
  struct Piece {
    Range results, pixels;
  };

  const Table<T>& table_;
  int64_t pixel_;
  Range results_{}, pixels_{};
  std::vector<Piece> pieces_;
  Buffer<T> read_, sums_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
