#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "engines/regions/portable/schedule.h"
#include "geometry/portable.h"

namespace foveal::cpu::FOVEAL_ISA {

using geometry::Tap;

/// The taps along one axis of a box, in CSR form with one row per bin.
template <typename T>
struct AxisTaps {
  std::span<const Tap<T>> operator[](int64_t bin) const { return {taps + starts[bin], taps + starts[bin + 1]}; }
  std::span<const Tap<T>> all() const { return {taps + starts[0], taps + starts[bins]}; }

  /// The pixels from the lowest tap to the highest.
  Range extent() const {
    if (all().empty()) return {0, 0};
    const auto [lowest, highest] = std::ranges::minmax(all(), {}, &Tap<T>::index);
    return {lowest.index, highest.index + 1};
  }

  /// The bin's taps that lie among `pixels`.
  std::span<const Tap<T>> within(int64_t bin, Range pixels) const {
    std::span<const Tap<T>> inside = (*this)[bin];
    while (!inside.empty() && inside.front().index < pixels.begin) inside = inside.subspan(1);
    while (!inside.empty() && inside.back().index >= pixels.end) inside = inside.first(inside.size() - 1);
    return inside;
  }

  /// The bins from the first to the last that has a tap among `pixels`.
  Range bins_within(Range pixels) const {
    Range found{0, bins};
    while (found.size() > 0 && within(found.begin, pixels).empty()) ++found.begin;
    while (found.size() > 0 && within(found.end - 1, pixels).empty()) --found.end;
    return found;
  }

  /// Calls `visit(taps_of)`, where `taps_of(bin)` returns a bin's taps. If every bin has the same 2 to 4 taps, the span
  /// has a static extent, so the tap loop is fully unrolled.
  template <typename Visit>
  __attribute__((always_inline)) void with_taps_of_bins(const Visit& visit) const {
    const auto with_count = [&]<size_t kCount>() __attribute__((always_inline)) {
      visit([first = taps + starts[0]](int64_t bin) {
        return std::span<const Tap<T>, kCount>(first + bin * kCount, kCount);
      });
    };
    if (uniform_tap_count == 2) return with_count.template operator()<2>();
    if (uniform_tap_count == 3) return with_count.template operator()<3>();
    if (uniform_tap_count == 4) return with_count.template operator()<4>();
    visit([all = *this](int64_t bin) { return all[bin]; });
  }

  const int64_t* starts;
  const Tap<T>* taps;
  int64_t bins;
  int uniform_tap_count = 0;  // the tap count if it is known to be the same for all bins, or else 0
};

/// The taps of one box: a pair of axes for each of its terms. All terms touch the same pixels.
template <typename T>
struct BoxTaps {
  AxisTaps<T> y(int term = 0) const { return {y_starts + term * term_stride, taps, rows}; }
  AxisTaps<T> x(int term = 0) const { return {x_starts + term * term_stride, taps, columns, uniform_tap_count}; }

  /// The number of taps that every bin has along x, or 0.
  int find_uniform_tap_count() const {
    const size_t count = x()[0].size();
    for (int64_t bin = 1; bin < columns; ++bin) {
      if (x()[bin].size() != count) return 0;
    }
    return int(count);
  }

  BoxTaps only_bin(int64_t row, int64_t column) const {
    return {y_starts + row, x_starts + column, term_stride, taps, 1, 1};
  }

  Footprint footprint() const {
    const Footprint footprint{y().extent(), x().extent()};
    return footprint.empty() ? Footprint{} : footprint;
  }

  const int64_t *y_starts, *x_starts;
  int64_t term_stride;
  const Tap<T>* taps;
  int64_t rows, columns;      // of bins
  int uniform_tap_count = 0;  // along x
};

/// Holds the taps of some boxes. Appending invalidates the views of earlier ones, but not their positions.
template <typename T>
class TapTable {
 public:
  int64_t end_position() const { return std::ssize(starts_) - 1; }
  size_t bytes() const { return starts_.size() * sizeof(int64_t) + taps_.size() * sizeof(Tap<T>); }

  /// Appends the taps of `bins` bins along one axis. Returns the number of samples evaluated.
  template <typename Axis>
  int64_t append(const Axis& axis, int64_t first_bin, int64_t bins) {
    int64_t samples = 0;
    for (int64_t bin = first_bin; bin < first_bin + bins; ++bin) {
      samples += axis.for_each_tap(bin, [&](Tap<T> tap) { taps_.push_back(tap); });
      starts_.push_back(std::ssize(taps_));
    }
    return samples;
  }

  /// Pads the last `bins` bins to the same tap count, if each has 1 to 4 taps. It pads by splitting a tap into two of
  /// half the weight, so no extra pixel is read.
  void pad_to_uniform_count(int64_t bins) {
    constexpr int64_t kMaxTaps = 4;
    int64_t* starts = &starts_[end_position() - bins];
    int64_t fewest = INT64_MAX, most = 0;
    for (int64_t bin = 0; bin < bins; ++bin) {
      fewest = std::min(fewest, starts[bin + 1] - starts[bin]);
      most = std::max(most, starts[bin + 1] - starts[bin]);
    }
    if (fewest == 0 || fewest == most || most > kMaxTaps) return;
    taps_.resize(starts[0] + bins * most);
    for (int64_t bin = bins - 1; bin >= 0; --bin) {
      const int64_t count = starts[bin + 1] - starts[bin];
      Tap<T>* own = &taps_[starts[0] + bin * most];
      for (int64_t i = count - 1; i >= 0; --i) own[i] = taps_[starts[bin] + i];
      for (int64_t i = count; i < most; ++i) own[i - 1].weight /= 2, own[i] = own[i - 1];
      starts[bin + 1] = starts[0] + (bin + 1) * most;
    }
  }

  /// Appends `bins` bins with no taps.
  void append_empty(int64_t bins) { starts_.insert(starts_.end(), bins, std::ssize(taps_)); }

  void truncate(int64_t position) {
    starts_.resize(position + 1);
    taps_.resize(starts_.back());
  }

  BoxTaps<T> at(int64_t position, int64_t rows, int64_t columns) const {
    return {&starts_[position], &starts_[position + rows], rows + columns, taps_.data(), rows, columns};
  }

 private:
  std::vector<int64_t> starts_{0};
  std::vector<Tap<T>> taps_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
