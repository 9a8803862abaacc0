#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "core/cpu/simd.h"
#include "core/portable/tasks.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Partitions the boxes along one axis into strips of about equal count. Overlapping boxes always share a strip.
template <typename Overlap, typename T>
class Strips {
 public:
  using Box = typename Overlap::template Box<T>;

  /// Makes fewer than `wanted` strips if too many boxes would straddle a boundary.
  Strips(const Overlap& overlap, std::span<const T> rows, int64_t wanted) {
    constexpr double kMaxStripsPerBox = 1.25;
    std::vector<Box> sample;
    const int64_t count = std::ssize(rows) / Overlap::kColumns;
    wanted = std::min(wanted, kBins / 8);
    for (int64_t i = 0; i < count; i += divide_up(count, 64 * wanted) | 1) {
      const Box box = overlap.from_row(&rows[i * Overlap::kColumns]);
      if (Overlap::competes(box, 0)) sample.push_back(box);
    }
    for (; wanted > 1 && !sample.empty(); wanted /= 2) {
      double least = kMaxStripsPerBox * double(sample.size());
      for (int axis = 0; axis < Overlap::kRank; ++axis) {
        const Strips trial(sample, axis, wanted);
        double listed = 0;
        for (const Box& box : sample) listed += double(trial.of(box).size());
        if (listed < least) least = listed, *this = trial;
      }
      if (count_ > 1) return;
    }
  }

  int64_t count() const { return count_; }

  /// The strips that a box lies in.
  FOVEAL_INLINE Range of(const Box& box) const {
    const auto bounds = Overlap::bounds(box);
    return {strip_of_bin_[bin_of(bounds.low[axis_])], strip_of_bin_[bin_of(bounds.high[axis_])] + 1};
  }

 private:
  /// Strip boundaries lie on the edges of a uniform histogram, so finding a strip is a table lookup.
  static constexpr int64_t kBins = 2048;

  Strips(const std::vector<Box>& sample, int axis, int64_t count) : axis_(axis), count_(count) {
    std::vector<T> starts;
    starts.reserve(sample.size());
    for (const Box& box : sample) starts.push_back(Overlap::bounds(box).low[axis]);
    const size_t outliers = starts.size() / 64;
    std::ranges::nth_element(starts, starts.begin() + outliers);
    origin_ = starts[outliers];
    std::ranges::nth_element(starts, starts.end() - 1 - outliers);
    bins_per_unit_ = T(kBins) / (starts[starts.size() - 1 - outliers] - origin_);
    std::array<int32_t, kBins> boxes_in_bin = {};
    for (const T start : starts) ++boxes_in_bin[bin_of(start)];
    for (int64_t bin = 0, earlier = 0; bin < kBins; earlier += boxes_in_bin[bin++]) {
      strip_of_bin_[bin] = uint8_t(std::min(earlier * count / std::ssize(starts), count - 1));
    }
  }

  FOVEAL_INLINE int32_t bin_of(T position) const {
    const T bin = (position - origin_) * bins_per_unit_;
    return int32_t(geometry::lesser(T(kBins - 1), geometry::greater(T(0), bin)));  // and 0 for NaN
  }

  int axis_ = 0;
  int64_t count_ = 1;
  T origin_ = 0, bins_per_unit_ = 0;
  std::array<uint8_t, kBins> strip_of_bin_ = {};
};

}  // namespace foveal::cpu::FOVEAL_ISA
