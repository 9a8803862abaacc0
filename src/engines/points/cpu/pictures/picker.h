// Finds the nearest pixel of each point of a run, as a byte offset.
#pragma once

#include <bit>
#include <cstring>

#include "core/cpu/narrow_lanes.h"
#include "engines/points/cpu/taps/windows.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Where a run's points lie in a map. Those off it have offset 0.
template <typename Offset>
struct Places {
  /// The points of a run that get a constant in place of a pixel.
  struct List {
    FOVEAL_INLINE void add(int64_t first, uint64_t bits) {
      int next = count;
      for (; bits != 0; bits &= bits - 1) points[next++] = uint8_t(first + std::countr_zero(bits));
      count = next;
    }

    uint8_t points[Run::kMaxPoints];
    int count;
  };
  static_assert(Run::kMaxPoints <= 256);

  /// The bits below number `end`, which may be any integer.
  static uint64_t below(int64_t end) {
    return end >= 64 ? ~uint64_t{0} : (uint64_t{1} << std::max<int64_t>(end, 0)) - 1;
  }

  /// Fills `off_map` with the points within `copied`.
  void list_off_map() {
    off_map.count = 0;
    for (int64_t first = 0; first < copied.end; first += 64)
      off_map.add(first, ~inside[first / 64] & below(copied.end - first) & ~below(copied.begin - first));
  }

  alignas(64) Offset offsets[Run::kMaxPoints];  // in bytes
  uint64_t inside[Run::kMaxPoints / 64];        // a bit for each point that lies on the map
  Range copied;                                 // all points before and after these lie off the map
  List off_map, not_a_number;
};

template <typename T, typename Offset>
struct Picks : Places<Offset> {
  alignas(64) T is_inside[Run::kMaxPoints];  // `inside` as masks
};

template <typename T, int kRank, typename Offset>
class Picker {
 public:
  explicit Picker(const PointsJob& job) : options_(job.options) {
    for (int axis = 0; axis < kRank; ++axis) {
      extents_[axis] = T(job.extent(axis));
      strides_[axis] = job.extent(axis) > 1 ? job.input.stride[kRank + 1 - axis] * bytes_of(job.input.element) : 0;
      is_short_ = is_short_ && job.extent(axis) < 1 << 22;
    }
  }

  FOVEAL_FLATTEN void pick(const RunValues<T>& coordinates, int64_t count, Picks<T, Offset>& picks) const {
    Vec<T> sum;  // of the positions
    const auto place = [&](const auto& place_batch) __attribute__((always_inline)) {
      Vec<T> total(0);
      Range copied{0, 0};
      for (int64_t word = 0; word * 64 < count; ++word) {
        const int64_t points = std::min<int64_t>(count - word * 64, 64);
        uint64_t bits = 0;
        coordinates.upcoming.prefetch(kRank, word * 64, 64);
        for (int64_t i = 0; i < points; i += kLanes<T>) bits |= uint64_t{place_batch(word * 64 + i, total)} << i;
        picks.inside[word] = bits &= picks.below(points);
        if (bits == 0) continue;
        if (copied.end == 0) copied.begin = word * 64 + std::countr_zero(bits) / kLanes<T> * kLanes<T>;
        copied.end = std::min(word * 64 + round_up(std::bit_width(bits), kLanes<T>), count);
      }
      sum = total, picks.copied = copied;
    };
    const Picker self = *this;  // a local copy, so that the stores cannot alias it
    if (kRoundsByAdding && is_short_) {
      with_constant_options<1>(options_, [&](const Interpolation options) __attribute__((always_inline)) {
        place([&](int64_t first, Vec<T>& total) __attribute__((always_inline)) {
          return self.place_by_adding(options, coordinates, first, picks, total);
        });
      });
    } else {
      place([&](int64_t first, Vec<T>& total)
                __attribute__((always_inline)) { return self.place_any(coordinates, first, picks, total); });
    }
    picks.not_a_number.count = 0;
    if (!all_true(sum >= Vec<T>(-INFINITY))) list_not_numbers(coordinates, count, picks);
  }

  int64_t ahead(const PrefetchPredictor& lookahead) const { return lookahead.distance(strides_); }

 private:
  static constexpr bool kRoundsByAdding = kHasVectorRegisters && std::is_same_v<T, float> && sizeof(Offset) == 4;

  /// Stores a batch's offsets, adds its positions to `total`, and returns the points that lie on the map.
  FOVEAL_INLINE PointMask place_any(const RunValues<T>& coordinates, int64_t first, Picks<T, Offset>& picks,
                                    Vec<T>& total) const {
    Vec<T> pixel[kRank], is_inside, sum;
    FOVEAL_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      pixel[axis] = pixel_of(coordinates, axis, first);
      const Vec<T> fits = (pixel[axis] >= Vec<T>(0)) & (pixel[axis] < extents_[axis]);
      is_inside = axis == 0 ? fits : is_inside & fits;
      sum = axis == 0 ? pixel[axis] : sum + pixel[axis];
    }
    total = total + sum;
    typename CompilerVector<Offset, kLanes<T>>::Type own = {};
    for (int axis = 0; axis < kRank; ++axis)
      own += __builtin_convertvector(to_words(pixel[axis] & is_inside), decltype(own)) * Offset(strides_[axis]);
    std::memcpy(picks.offsets + first, &own, sizeof(own));
    store(picks.is_inside + first, is_inside);
    return movemask(is_inside);
  }

  /// The same in fewer steps. A pixel that is out of bounds comes out too large.
  FOVEAL_INLINE PointMask place_by_adding([[maybe_unused]] const Interpolation& options,
                                          const RunValues<T>& coordinates, int64_t first, Picks<T, Offset>& picks,
                                          Vec<T>& total) const {
    if constexpr (kRoundsByAdding) {
      const Vec<T> shift(kRoundingShift);
      using Pixels = typename CompilerVector<uint32_t, kLanes<T>>::Type;
      Pixels own = {}, is_inside = ~Pixels{};
      Vec<T> sum;
      FOVEAL_UNROLL
      for (int axis = 0; axis < kRank; ++axis) {
        const Vec<T> coordinate = load<T>(coordinates.along[axis] + first);
        const Vec<T> position = interior_location<kRank, 1>(options, coordinate, extents_[axis]).position;
        const Pixels pixel = bit_cast<Pixels>(position + shift) - bit_cast<Pixels>(shift);
        is_inside &= Pixels(pixel <= Pixels(to_words(extents_[axis])) - 1);
        own += pixel * uint32_t(strides_[axis]);
        sum = axis == 0 ? position : sum + position;
      }
      total = total + sum;
      own &= is_inside;
      std::memcpy(picks.offsets + first, &own, sizeof(own));
      store(picks.is_inside + first, bit_cast<Vec<T>>(is_inside));
      return movemask(bit_cast<Vec<T>>(is_inside));
    } else {
      __builtin_unreachable();
    }
  }

  FOVEAL_INLINE Vec<T> pixel_of(const RunValues<T>& coordinates, int axis, int64_t first) const {
    return interior_stencil<kRank, 1>(options_, load<T>(coordinates.along[axis] + first), extents_[axis]).index[0];
  }

  __attribute__((noinline)) void list_not_numbers(const RunValues<T>& coordinates, int64_t count,
                                                  Places<Offset>& picks) const {
    for (int64_t first = 0; first < count; first += kLanes<T>) {
      PointMask numbers = TapBatch<T>::kAll;
      for (int axis = 0; axis < kRank; ++axis)
        numbers &= movemask(pixel_of(coordinates, axis, first) >= Vec<T>(-INFINITY));
      picks.not_a_number.add(first, TapBatch<T>::first_points(count - first) & ~numbers);
    }
  }

  Vec<T> extents_[kRank];
  int64_t strides_[kRank];
  Interpolation options_;
  bool is_short_ = true;  // whether place_by_adding() can round all positions on the map
};

}  // namespace foveal::cpu::FOVEAL_ISA
