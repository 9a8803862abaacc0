#include <algorithm>

#include "engines/points/cpu/across_channels/across_channels.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// Calls `visit(first channel, count)` for each vector. The count is a constant for all but the last.
template <typename T, typename Visit>
FOVEAL_INLINE void for_each_vector(int64_t channels, const Visit& visit) {
  int64_t channel = 0;
  for (; channel + kLanes<T> <= channels; channel += kLanes<T>) visit(channel, kLanes<T>);
  if (channel < channels) visit(channel, channels - channel);
}

/// Calls `visit(point, channels, known_taps)` for each point. Common small channel counts are compile-time constants,
/// because their loop overhead would equal the arithmetic. `known_taps` is the constant 4 or 1 for a full bilinear or
/// nearest batch of interior points, and 0 otherwise.
template <typename T, typename Visit>
FOVEAL_INLINE void for_each_point_of(const TapBatch<T>& batch, int64_t channels, const Visit& visit) {
  const auto walk = [&](auto count) __attribute__((always_inline)) {
    const auto walk_all = [&](auto taps) __attribute__((always_inline)) {
      _Pragma("GCC unroll 1") for (int point = 0; point < batch.kPoints; ++point) visit(point, count, taps);
    };
    if (kHasVectorRegisters && batch.interior == batch.kAll) {
      if (batch.taps == 4) return walk_all(std::integral_constant<int, 4>());
      if (batch.taps == 1) return walk_all(std::integral_constant<int, 1>());
    }
    for_each_point(batch.points, [&](int point) __attribute__((always_inline)) { visit(point, count, 0); });
  };
  if constexpr (std::is_same_v<T, float>) {
    if (channels == 4) return walk(std::integral_constant<int64_t, 4>());
    if (channels == 8) return walk(std::integral_constant<int64_t, 8>());
    if (channels == 16) return walk(std::integral_constant<int64_t, 16>());
    if (channels == 32) return walk(std::integral_constant<int64_t, 32>());
  }
  walk(channels);
}

/// The addresses and broadcast weights of some of a point's taps. They stay in registers through the channel loop.
template <typename T, int kCount>
struct PointTaps {
  static constexpr int kSize = kCount;

  FOVEAL_INLINE PointTaps(const TapBatch<T>& batch, T* map, int first, int point) : first(first) {
    for (int k = 0; k < kCount; ++k) {
      pixels[k] = map + batch.offset[first + k][point];
      weights[k] = Vec<T>(batch.weight[first + k][point]);
    }
  }

  Vec<T> weights[kCount];
  T* pixels[kCount];
  int first;
};

/// Visits a point's in-bounds taps in order. For an interior point it takes four at a time.
template <typename T, typename Visit>
FOVEAL_INLINE void for_each_taps(const TapBatch<T>& batch, T* map, int point, int known_taps, const Visit& visit) {
  if (known_taps == 4) return visit(PointTaps<T, 4>(batch, map, 0, point));
  if (known_taps == 1) return visit(PointTaps<T, 1>(batch, map, 0, point));
  const int taps = batch.taps;
  const bool is_interior = (batch.interior >> point & 1) != 0;
  if (is_interior && taps == 4) return visit(PointTaps<T, 4>(batch, map, 0, point));
  if (is_interior && taps > 4) {
    for (int tap = 0; tap < taps; tap += 4) visit(PointTaps<T, 4>(batch, map, tap, point));
    return;
  }
  // Loop over a bit mask of the in-bounds taps, so that there is one branch to predict instead of one per tap.
  uint64_t existing = 0;
  for (int tap = 0; tap < taps; ++tap) existing |= uint64_t{batch.offset[tap][point] >= 0} << tap;
  for (; existing != 0; existing &= existing - 1) visit(PointTaps<T, 1>(batch, map, std::countr_zero(existing), point));
}

/// Up to this many channels, reading zeros for a missing tap costs less than a mispredicted branch.
constexpr int64_t kMostZeroChannels = 32;

/// Gathers a bilinear batch at the map's edge without branches: a tap that is out of bounds reads zeros instead.
template <typename T>
FOVEAL_INLINE void gather_at_edge(const TapBatch<T>& batch, const T* map, int64_t channels, T* samples,
                                  int64_t stride) {
  alignas(64) static constexpr T kZeros[kMostZeroChannels + kLanes<T>] = {};
  constexpr int kTaps = 4;
  alignas(64) uintptr_t addresses[kTaps][kLanes<T>];
  alignas(64) T weights[kTaps][kLanes<T>];
  const auto start = reinterpret_cast<uintptr_t>(map), zeros = reinterpret_cast<uintptr_t>(kZeros);
  for (int tap = 0; tap < kTaps; ++tap) {
    FOVEAL_VECTORIZE
    for (int i = 0; i < kLanes<T>; ++i) {
      const int64_t offset = batch.offset[tap][i];
      const T weight = batch.weight[tap][i];
      addresses[tap][i] = offset < 0 ? zeros : start + uintptr_t(offset) * sizeof(T);
      weights[tap][i] = offset < 0 ? T(0) : weight;
    }
  }
  for_each_point(batch.points, [&](int point) {
    for_each_vector<T>(channels, [&](int64_t channel, int64_t lanes) {
      Vec<T> sum(batch.initial[point]);
      FOVEAL_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) {
        const T* pixel = reinterpret_cast<const T*>(addresses[tap][point]);  // NOLINT(performance-no-int-to-ptr)
        sum = fmadd(Vec<T>(weights[tap][point]), load<T>(pixel + channel, lanes), sum);
      }
      store(samples + point * stride + channel, sum, lanes);
    });
  });
}

}  // namespace

template <typename T>
__attribute__((flatten)) void AcrossChannels<T>::gather(const TapBatch<T>& batch, T* samples) const {
  T* const map = pixels;
  const int64_t stride = sample_stride;
  if (kHasVectorRegisters && batch.interior != batch.points && batch.taps == 4 && channels <= kMostZeroChannels)
    return gather_at_edge<T>(batch, map, channels, samples, stride);
  for_each_point_of(batch, channels, [&](int point, auto count, auto known_taps) {
    T* sample = samples + point * stride;
    const Vec<T> initial(batch.initial[point]);
    bool has_sums = false;
    for_each_taps(batch, map, point, known_taps, [&](const auto& taps) {
      for_each_vector<T>(count, [&](int64_t channel, int64_t lanes) {
        Vec<T> sum = has_sums ? load<T>(sample + channel, lanes) : initial;
        for (int k = 0; k < taps.kSize; ++k)
          sum = fmadd(taps.weights[k], load<T>(taps.pixels[k] + channel, lanes), sum);
        store(sample + channel, sum, lanes);
      });
      has_sums = true;
    });
    if (has_sums) return;
    for_each_vector<T>(count, [&](int64_t channel, int64_t lanes) { store(sample + channel, initial, lanes); });
  });
}

template <typename T>
__attribute__((flatten)) void AcrossChannels<T>::scatter(const TapBatch<T>& batch, const T* samples) const {
  T* const map = pixels;
  const int64_t stride = sample_stride;
  for_each_point_of(batch, channels, [&](int point, auto count, auto known_taps) {
    for_each_taps(batch, map, point, known_taps, [&](const auto& taps) {
      for_each_vector<T>(count, [&](int64_t channel, int64_t lanes) {
        const Vec<T> sample = load<T>(samples + point * stride + channel, lanes);
        for (int k = 0; k < taps.kSize; ++k) {
          T* pixel = taps.pixels[k] + channel;
          store(pixel, fmadd(taps.weights[k], sample, load<T>(pixel, lanes)), lanes);
        }
      });
    });
  });
}

template <typename T>
__attribute__((flatten)) void AcrossChannels<T>::contract(const TapBatch<T>& batch, const T* samples,
                                                          Vec<T>* products) const {
  T* const map = pixels;
  const int64_t stride = sample_stride;
  // The horizontal sums are deferred, and done for all points at once by a transpose.
  alignas(64) T sums[TapBatch<T>::kMaxTaps][kLanes<T>][kLanes<T>];
  for_each_point(batch.kAll & ~batch.interior, [&](int point) {
    for (int tap = 0; tap < batch.taps; ++tap) store(sums[tap][point], Vec<T>(0));
  });
  for_each_point_of(batch, channels, [&](int point, auto count, auto known_taps) {
    for_each_taps(batch, map, point, known_taps, [&]<int kCount>(const PointTaps<T, kCount>& taps) {
      Vec<T> dots[kCount];
      for (int k = 0; k < kCount; ++k) dots[k] = Vec<T>(0);
      for_each_vector<T>(count, [&](int64_t channel, int64_t lanes) {
        const Vec<T> sample = load<T>(samples + point * stride + channel, lanes);
        for (int k = 0; k < kCount; ++k) dots[k] = fmadd(sample, load<T>(taps.pixels[k] + channel, lanes), dots[k]);
      });
      for (int k = 0; k < kCount; ++k) store(sums[taps.first + k][point], dots[k]);
    });
  });
  for (int tap = 0; tap < batch.taps; ++tap) products[tap] = products[tap] + row_sums<T>(sums[tap][0]);
}

template struct AcrossChannels<float>;
template struct AcrossChannels<double>;

}  // namespace foveal::cpu::FOVEAL_ISA
