#include <cstring>

#include "cpu/points/apply_taps.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// Reads the taps of a batch from one plane. A point's taps along x are neighbours, so one small copy fetches them all,
/// and shuffles sort them afterwards. That beats the processor's gather instruction, and works for every type.
template <typename T, typename Stored, int kWidth>
class Fetcher {
 public:
  Fetcher(const TapBatch<T>& batch, int64_t x_stride)
      : batch_(batch), rows_(batch.taps / kWidth), copied_(x_stride == 1 || kWidth == 1 ? batch.regular : 0) {}

  FOVEAL_INLINE void fetch(const Stored* plane) {
    const auto copy = [&](int row, int point) {
      std::memcpy(stage_[row][point], plane + batch_.offset[row * kWidth][point], sizeof(stage_[row][point]));
    };
    if (copied_ == batch_.kAll) {
      for (int row = 0; row < rows_; ++row) {
        FOVEAL_UNROLL
        for (int point = 0; point < kPoints; ++point) copy(row, point);
      }
      return;
    }
    for_each_point(copied_, [&](int point) {
      for (int row = 0; row < rows_; ++row) copy(row, point);
    });
    for_each_point(batch_.kAll & ~copied_, [&](int point) {
      static const Stored zero(0);
      const bool exists = (batch_.points >> point & 1) != 0;
      for (int row = 0; row < rows_; ++row) {
        for (int k = 0; k < kWidth; ++k) {
          const int64_t offset = batch_.offset[row * kWidth + k][point];
          stage_[row][point][k] = *(exists && offset >= 0 ? plane + offset : &zero);
        }
      }
    });
  }

  /// Calls `visit(tap, its pixel for each point)`.
  template <typename Visit>
  FOVEAL_INLINE void for_each_tap(const Visit& visit) const {
    for (int row = 0; row < rows_; ++row) {
      Vec<T> values[kWidth];
      for (int k = 0; k < kWidth; ++k) values[k] = load<T>(stage_[row][0] + k * kPoints);
      if constexpr (kWidth >= 2) unzip(values[0], values[1]);
      if constexpr (kWidth == 4) {
        unzip(values[2], values[3]);
        unzip(values[0], values[2]);
        unzip(values[1], values[3]);
      }
      for (int k = 0; k < kWidth; ++k) visit(row * kWidth + k, values[k]);
    }
  }

 private:
  static constexpr int kPoints = kLanes<T>;

  FOVEAL_INLINE static void unzip(Vec<T>& even, Vec<T>& odd) {
    std::tie(even, odd) = at::vec::deinterleave2(even, odd);
  }

  const TapBatch<T>& batch_;
  int rows_;
  PointMask copied_;
  alignas(64) Stored stage_[kWidth * kWidth][kPoints][kWidth];
};

/// Calls `visit(channel, fetcher)` once the channel's taps are fetched.
template <typename T, typename Visit>
FOVEAL_INLINE void for_each_plane(const AcrossPoints<T>& map, const TapBatch<T>& batch, const Visit& visit) {
  in_storage_type<T>(map.element, [&]<typename Stored>(Stored) {
    const auto walk = [&]<int kWidth>() __attribute__((noinline, flatten)) {
      // A plane is fetched while the last is used, because a vector cannot be read straight from many small writes.
      Fetcher<T, Stored, kWidth> fetchers[2] = {{batch, map.x_stride}, {batch, map.x_stride}};
      for (int64_t channel = 0; channel <= map.channels; ++channel) {
        if (channel < map.channels) {
          fetchers[channel % 2].fetch(static_cast<const Stored*>(map.planes) + channel * map.channel_stride);
        }
        if (channel > 0) visit(channel - 1, fetchers[(channel - 1) % 2]);
      }
    };
    if (batch.width == 1) return walk.template operator()<1>();
    batch.width == 2 ? walk.template operator()<2>() : walk.template operator()<4>();
  });
}

}  // namespace

template <typename T>
void AcrossPoints<T>::gather(const TapBatch<T>& batch, T* samples) const {
  for_each_plane(*this, batch, [&](int64_t channel, const auto& fetcher) {
    Vec<T> sum = load<T>(batch.blank);
    fetcher.for_each_tap([&](int tap, Vec<T> pixels) { sum = fmadd(load<T>(batch.weight[tap]), pixels, sum); });
    store(samples + channel * sample_stride, sum);
  });
}

template <typename T>
void AcrossPoints<T>::contract(const TapBatch<T>& batch, const T* samples, Vec<T>* products) const {
  for_each_plane(*this, batch, [&](int64_t channel, const auto& fetcher) {
    const Vec<T> sample = load<T>(samples + channel * sample_stride);
    fetcher.for_each_tap([&](int tap, Vec<T> pixels) { products[tap] = fmadd(sample, pixels, products[tap]); });
  });
}

/// Tap by tap, because neighbouring points share pixels under different taps and would wait for each other's sums.
template <typename T>
void AcrossPoints<T>::scatter(const TapBatch<T>& batch, const T* samples) const {
  for (int tap = 0; tap < batch.taps; ++tap) {
    const int64_t* offsets = batch.offset[tap];
    PointMask present = batch.regular;
    for_each_point(batch.points & ~batch.regular,
                   [&](int point) { present |= PointMask{offsets[point] >= 0} << point; });
    for (int64_t channel = 0; channel < channels; ++channel) {
      T* plane = static_cast<T*>(planes) + channel * channel_stride;
      alignas(64) T terms[kLanes<T>];
      store(terms, load<T>(batch.weight[tap]) * load<T>(samples + channel * sample_stride));
      if (present == batch.kAll) {
        FOVEAL_UNROLL
        for (int point = 0; point < kLanes<T>; ++point) plane[offsets[point]] += terms[point];
      } else {
        for_each_point(present, [&](int point) { plane[offsets[point]] += terms[point]; });
      }
    }
  }
}

template struct AcrossPoints<float>;
template struct AcrossPoints<double>;

}  // namespace foveal::cpu::FOVEAL_ISA
