// Computes the taps of all samples of a few queries of one head. Vectors run across the samples in memory order,
// crossing from one query into the next, so nothing is transposed.
#pragma once

#include "core/cpu/interleave.h"
#include "core/cpu/words.h"
#include "engines/attention/job.h"
#include "engines/points/cpu/taps/tap_batch.h"

namespace foveal::cpu::FOVEAL_ISA {

/// A range of one head's pixels, and the dummy (*spare*) pixel that taps outside it use. Offsets and strides are in
/// bytes.
struct PixelTable {
  char* first;  // of `pixels`
  Range pixels;
  int64_t stride;
  int64_t to_spare, spare_stride;  // each of the four taps may have a spare pixel of its own
};

template <typename T>
class SamplePlan {
 public:
  static constexpr int kTaps = 4;
  static constexpr int kRoom = kTaps * kLanes<T>;  // elements per vector of samples, in the per-tap arrays

  /// The index of a sample's first tap in the per-tap arrays. Its taps are kLanes apart.
  FOVEAL_INLINE static int64_t place_of(uint64_t sample) {
    return int64_t(sample / kLanes<T> * kRoom + sample % kLanes<T>);
  }
  static int64_t queries_at_once(const AttentionJob& job) {
    return std::min(std::max<int64_t>(128 / job.samples_per_query(), 1), job.samples.size[1]);
  }

  explicit SamplePlan(const AttentionJob& job)
      : job_(job),
        per_query_(job.samples_per_query()),
        room_(round_up(queries_at_once(job) * per_query_, kLanes<T>) + kLanes<T>),
        numbers_(kNumbers * room_),
        weights_(kTaps * room_),
        is_near_(job.value.size[1] <= 1 << 24),
        pixels_(is_near_ ? kTaps * room_ : 0),
        far_pixels_(is_near_ ? 0 : kTaps * room_),
        offsets_(kTaps * room_),
        starts_(room_),
        widths_(room_) {
    std::fill_n(numbers_.data(), kNumbers * room_, T(0));
    for (int64_t level = 0, sample = 0; level < job.levels; ++level) {
      for (int64_t point = 0; point < job.points_of(level); ++point, ++sample) {
        for (int64_t i = sample; i < room_; i += per_query_) describe(i, level, point);
      }
    }
  }

  /// `locations` and `factors` have a column for each of `queries`.
  void read(const Block& locations, const Block& factors, Range queries, int64_t first_direction) {
    count_ = queries.size() * per_query_;
    first_direction_ = first_direction;
    interleave(locations, numbers(kLocations), 2 * per_query_);
    interleave(factors, numbers(kFactors), per_query_);
    if (!has_window()) return;
    const int64_t columns = job_.window[0].positions;
    for (int64_t i = 0, row = queries.begin / columns, column = queries.begin % columns; i < count_; i += per_query_) {
      const Vec<T> x(T(job_.centre(0, column))), y(T(job_.centre(1, row)));
      for (int64_t j = i; j < i + per_query_; j += kLanes<T>)
        store(numbers(kCentres) + j, x), store(numbers(kCentres + 1) + j, y);
      if (++column == columns) column = 0, ++row;
    }
  }

  /// Computes the taps' pixel indices, and their weights times the attention weights. A NaN location gives NaN weights.
  FOVEAL_FLATTEN void plan() {
    for (int64_t first = 0; first < count_; first += kLanes<T>) {
      const Stencil stencil = stencil_at(first);
      typename Stencil::Weights weights;
      weigh(stencil, first, -1, weights);
      const Vec<T> factor = load<T>(numbers(kFactors) + first) + stencil.initial();
      FOVEAL_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) store(&weights_[place_of(first) + tap * kLanes<T>], weights[tap] * factor);
      is_near_ ? find_pixels_in_float(stencil, first) : find_pixels_in_int64(stencil, first);
    }
  }

  const T* weights() const { return weights_.data(); }

  /// Each tap's byte offset from the table's first pixel.
  const int64_t* offsets_in(const PixelTable table) {
    int64_t* const offsets = offsets_.data();
    const int64_t end = round_up(count_, kLanes<T>) * kTaps;
    const int64_t farthest =
        std::max(table.pixels.size() * table.stride, std::abs(table.to_spare) + kTaps * table.spare_stride);
    if (!is_near_ || farthest > INT32_MAX) {
      for (int64_t i = 0; i < end; ++i) {
        const int64_t pixel = is_near_ ? pixels_[i] : far_pixels_[i];
        const int64_t spare = table.to_spare + i / kLanes<T> % kTaps * table.spare_stride;
        offsets[i] = table.pixels.contains(pixel) ? (pixel - table.pixels.begin) * table.stride : spare;
      }
      return offsets;
    }
    using Numbers = typename CompilerVector<uint32_t, kLanes<T>>::Type;
    const int32_t* const pixels = pixels_.data();
    for (int64_t first = 0; first < end; first += kRoom) {
      FOVEAL_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) {
        Numbers own;
        std::memcpy(&own, pixels + first + tap * kLanes<T>, sizeof(own));
        own -= uint32_t(table.pixels.begin);
        const Numbers spare = Numbers{} + uint32_t(table.to_spare + tap * table.spare_stride);
        alignas(64) int32_t narrow[kLanes<T>];
        own = own < uint32_t(table.pixels.size()) ? own * uint32_t(table.stride) : spare;
        std::memcpy(narrow, &own, sizeof(own));
        FOVEAL_VECTORIZE
        for (int i = 0; i < kLanes<T>; ++i) offsets[first + tap * kLanes<T> + i] = narrow[i];
      }
    }
    return offsets;
  }

  /// `products` holds each tap's dot product of pixel and output gradient. A gradient without data is skipped.
  FOVEAL_FLATTEN void write_gradients(const T* products, const Block& for_locations, const Block& for_factors) {
    for (int64_t first = 0; first < count_; first += kLanes<T>) {
      const Stencil stencil = stencil_at(first);
      Vec<T> own[kTaps];
      for (int tap = 0; tap < kTaps; ++tap) own[tap] = load<T>(products + place_of(first) + tap * kLanes<T>);
      const auto sum = [&](int last_axis) {
        typename Stencil::Weights weights;
        weigh(stencil, first, last_axis, weights);
        return weighted_sum(weights, own, stencil.initial());
      };
      // The inputs are no longer needed, so the gradients overwrite them.
      const Vec<T> factor = load<T>(numbers(kFactors) + first);
      const auto [low, high] = zip2<T>(sum(0) * factor, sum(1) * factor);
      store(numbers(kLocations) + 2 * first, low);
      store(numbers(kLocations) + 2 * first + kLanes<T>, high);
      store(numbers(kFactors) + first, sum(-1));
    }
    if (for_locations.data != nullptr) deinterleave(numbers(kLocations), 2 * per_query_, for_locations);
    if (for_factors.data != nullptr) deinterleave(numbers(kFactors), per_query_, for_factors);
  }

 private:
  using Stencil = geometry::Stencil<Vec<T>, 2, 2>;
  /// The per-sample arrays in numbers_. A pair is an x array and then a y array, except that the locations are
  /// interleaved.
  enum : uint8_t { kLocations = 0, kFactors = 2, kExtents, kSteps = 5, kCentres = 7, kStarts = 9, kNumbers };

  FOVEAL_INLINE T* numbers(int array) const { return &numbers_[array * room_]; }
  FOVEAL_INLINE bool has_window() const { return job_.kind == AttentionJob::Locations::kOffsets; }

  void describe(int64_t sample, int64_t level, int64_t point) {
    starts_[sample] = job_.starts[level];
    numbers(kStarts)[sample] = T(job_.starts[level]);
    for (int axis = 0; axis < 2; ++axis) numbers(kExtents + axis)[sample] = T(job_.shapes[2 * level + 1 - axis]);
    widths_[sample] = job_.shapes[2 * level + 1];
    if (!has_window()) return;
    numbers(kSteps)[sample] = T(job_.from_centre(0, point / job_.window[1].size));
    numbers(kSteps + 1)[sample] = T(job_.from_centre(1, point % job_.window[1].size));
  }

  FOVEAL_INLINE Stencil stencil_at(int64_t first) const {
    const T* pairs = numbers(kLocations) + 2 * first;
    const auto [x, y] = unzip2<T>(load<T>(pairs), load<T>(pairs + kLanes<T>));
    const auto along = [&](int axis, Vec<T> location) __attribute__((always_inline)) {
      const auto own = [&](int array) { return load<T>(numbers(array + axis) + first); };
      return has_window() ? job_.stencil_of_offset(location, own(kExtents), own(kCentres), own(kSteps))
                          : job_.stencil_of_fraction(location, own(kExtents));
    };
    return {{along(0, x), along(1, y)}};
  }

  FOVEAL_INLINE void weigh(const Stencil& stencil, int64_t first, int last_axis,
                           typename Stencil::Weights& weights) const {
    if (job_.directions.size[0] == 0)
      return stencil.weights(0, [](int64_t, int) { return Vec<T>(0); }, last_axis, weights);
    // The out-of-line call gets copies, so that the common path can keep its weights in registers.
    typename Stencil::Weights moving;
    weigh_with_directions(Stencil(stencil), first, last_axis, moving);
    for (int tap = 0; tap < kTaps; ++tap) weights[tap] = moving[tap];
  }

  __attribute__((noinline)) void weigh_with_directions(const Stencil& stencil, int64_t first, int last_axis,
                                                       typename Stencil::Weights& weights) const {
    const View& moves = job_.directions;
    const auto direction = [&](int64_t index, int axis) {
      alignas(64) T speeds[kLanes<T>] = {};
      for (int64_t i = first; i < std::min(first + kLanes<T>, count_); ++i) {
        const int64_t sample = i / per_query_ * job_.weights.size[2] * per_query_ + i % per_query_;
        speeds[i - first] = moves.as<T>()[index * moves.stride[0] + first_direction_ + 2 * sample + axis];
      }
      return load<T>(speeds);
    };
    stencil.weights(moves.size[0], direction, last_axis, weights);
  }

  FOVEAL_INLINE void find_pixels_in_float(const Stencil& stencil, int64_t first) {
    const Vec<T> none(-(1 << 29));  // stays negative in any sum
    Vec<T> columns[2], rows[2];
    for (int k = 0; k < 2; ++k) {
      const Vec<T> x = stencil.axes[0].index[k], y = stencil.axes[1].index[k];
      columns[k] = select_less(x, Vec<T>(0), none, x);
      rows[k] = select_less(y, Vec<T>(0), none,
                            fmadd(y, load<T>(numbers(kExtents) + first), load<T>(numbers(kStarts) + first)));
    }
    FOVEAL_UNROLL
    for (int tap = 0; tap < kTaps; ++tap)
      store_integers(&pixels_[place_of(first) + tap * kLanes<T>], rows[tap / 2] + columns[tap % 2]);
  }

  __attribute__((noinline)) void find_pixels_in_int64(const Stencil stencil, int64_t first) {
    for (int tap = 0; tap < kTaps; ++tap) {
      alignas(64) int64_t x[kLanes<T>], y[kLanes<T>];
      store_integers(x, stencil.axes[0].index[tap % 2]);
      store_integers(y, stencil.axes[1].index[tap / 2]);
      for (int i = 0; i < kLanes<T>; ++i) {
        far_pixels_[place_of(first) + tap * kLanes<T> + i] =
            (x[i] | y[i]) < 0 ? -1 : starts_[first + i] + y[i] * widths_[first + i] + x[i];
      }
    }
  }

  const AttentionJob& job_;
  int64_t per_query_, room_;
  int64_t count_ = 0, first_direction_ = 0;
  Buffer<T> numbers_, weights_;
  bool is_near_;            // whether float32 represents every pixel index exactly
  Buffer<int32_t> pixels_;  // negative if out of bounds
  Buffer<int64_t> far_pixels_, offsets_, starts_, widths_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
