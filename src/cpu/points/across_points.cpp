#include "cpu/points/across_points.h"

#include <algorithm>
#include <cstring>

#include "cpu/memory.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// Windows go through memory, for a few channels at a time: a vector cannot be read straight after many small writes,
/// so all of those come first.
constexpr int kStagedChannels = 4;

template <typename Stored, int kPoints, int kWidth>
using Stage = Stored[kStagedChannels][kWidth * kWidth][kPoints][kWidth];

/// From windows, point after point, to one vector for each column.
template <typename T, int kWidth>
FOVEAL_INLINE void unzip(Vec<T> (&v)[kWidth]) {
  const auto step = [&](int a, int b) { std::tie(v[a], v[b]) = at::vec::deinterleave2(v[a], v[b]); };
  if constexpr (kWidth >= 2) step(0, 1);
  if constexpr (kWidth == 4) step(2, 3), step(0, 2), step(1, 3);
}

template <typename T, int kWidth>
FOVEAL_INLINE void zip(Vec<T> (&v)[kWidth]) {
  const auto step = [&](int a, int b) { std::tie(v[a], v[b]) = at::vec::interleave2(v[a], v[b]); };
  if constexpr (kWidth == 4) step(1, 3), step(0, 2), step(2, 3);
  if constexpr (kWidth >= 2) step(0, 1);
}

/// `value` where tap k of the row is that column of the window, and `otherwise` elsewhere.
template <typename T>
FOVEAL_INLINE Vec<T> if_tap_is_column(const WindowBatch<T>& batch, int row, int k, int column, Vec<T> value,
                                      Vec<T> otherwise) {
  const Vec<T> distance = (load<T>(batch.column_of_tap[k]) - Vec<T>(column)).abs();
  return if_less(distance, load<T>(batch.has_row[row]), value, otherwise);
}

template <int kPoints, typename Stored, typename Window>
FOVEAL_INLINE void copy_windows(const Stored* plane, const int64_t* offsets, Window* windows) {
  // Left to itself, GCC spills an address for each point and assembles vectors piece by piece, which is far slower.
  asm("" : "+r"(plane), "+r"(offsets), "+r"(windows));
  FOVEAL_UNROLL
  for (int i = 0; i < kPoints; ++i) {
    std::memcpy(windows[i], plane + offsets[i], sizeof(Window));
    asm volatile("" ::: "memory");
  }
}

/// In a warp, the next rows of points read the next rows of pixels.
template <typename T, typename Stored>
FOVEAL_INLINE void prefetch_below(const AcrossPoints<T>& map, const Stored* plane, const int64_t* offsets) {
  prefetch(plane, offsets[kLanes<T> / 2] + 3 * map.columns);
}

template <typename Body>
FOVEAL_INLINE void in_width(int width, const Body& body) {
  if (width == 1) return body.template operator()<1>();
  width == 2 ? body.template operator()<2>() : body.template operator()<4>();
}

/// Calls `visit(channel, row, pixels)` with the pixel of each tap of the row, or zero where there is none.
template <typename T, typename Stored, int kWidth, typename Visit>
__attribute__((noinline, flatten)) void read_windows(const AcrossPoints<T> map, const WindowBatch<T>& batch,
                                                     Visit visit) {
  constexpr int kPoints = kLanes<T>;
  const int rows = batch.rows;
  const bool is_contiguous = kWidth == 1 || (map.x_stride == 1 && map.columns >= kWidth);
  alignas(64) Stage<Stored, kPoints, kWidth> stage;
  for (int64_t first = 0; first < map.channels; first += kStagedChannels) {
    const int64_t channels = std::min<int64_t>(map.channels - first, kStagedChannels);
    for (int row = 0; row < rows; ++row) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        const Stored* plane = static_cast<const Stored*>(map.planes) + (first + channel) * map.channel_stride;
        auto& windows = stage[channel][row];
        if (is_contiguous) {
          if (row == rows - 1) prefetch_below(map, plane, batch.offset[row]);
          copy_windows<kPoints>(plane, batch.offset[row], windows);
          continue;
        }
        for (int k = 0; k < kWidth; ++k) {
          const Stored* column = plane + std::min<int64_t>(k, map.columns - 1) * map.x_stride;
          for (int i = 0; i < kPoints; ++i) windows[i][k] = column[batch.offset[row][i]];
        }
      }
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int row = 0; row < rows; ++row) {
        Vec<T> columns[kWidth], pixels[kWidth];
        for (int k = 0; k < kWidth; ++k) columns[k] = load<T>(stage[channel][row][0] + k * kPoints);
        unzip(columns);
        for (int k = 0; k < kWidth; ++k) pixels[k] = batch.is_regular ? columns[k] : Vec<T>(0);
        for (int k = 0; k < kWidth && !batch.is_regular; ++k) {
          for (int j = 0; j < kWidth; ++j) pixels[k] = if_tap_is_column(batch, row, k, j, columns[j], pixels[k]);
        }
        visit(first + channel, row, pixels);
      }
    }
  }
}

template <typename T, typename Visit>
FOVEAL_INLINE void for_each_row(const AcrossPoints<T>& map, const WindowBatch<T>& batch, const Visit& visit) {
  in_storage_type<T>(map.element, [&]<typename Stored>(Stored) {
    in_width(batch.width, [&]<int kWidth>() { read_windows<T, Stored, kWidth>(map, batch, visit); });
  });
}

template <typename T, int kWidth>
__attribute__((noinline, flatten)) void add_windows(const AcrossPoints<T> map, const WindowBatch<T>& batch,
                                                    const T* samples) {
  constexpr int kPoints = kLanes<T>;
  // A read that partly overlaps a recent write has to wait for it, so neighbouring points are taken far apart in time.
  constexpr int kPasses = 4;
  // NOLINTNEXTLINE(modernize-use-using): GCC drops these attributes from an alias
  typedef T Window __attribute__((vector_size(kWidth * sizeof(T)), aligned(sizeof(T)), may_alias));
  const int rows = batch.rows;
  const bool is_contiguous = kWidth == 1 || (map.x_stride == 1 && map.columns >= kWidth);
  alignas(64) Stage<T, kPoints, kWidth> stage;
  PointMask present[kWidth * kWidth];
  for (int row = 0; row < rows; ++row) present[row] = TapBatch<T>::kAll & ~load<T>(batch.has_row[row]).zero_mask();

  for (int64_t first = 0; first < map.channels; first += kStagedChannels) {
    const int64_t channels = std::min<int64_t>(map.channels - first, kStagedChannels);
    for (int64_t channel = 0; channel < channels; ++channel) {
      const Vec<T> sample = load<T>(samples + (first + channel) * map.sample_stride);
      for (int row = 0; row < rows; ++row) {
        Vec<T> terms[kWidth], columns[kWidth];
        for (int k = 0; k < kWidth; ++k) terms[k] = load<T>(batch.weight[row * kWidth + k]) * sample;
        for (int j = 0; j < kWidth; ++j) columns[j] = batch.is_regular ? terms[j] : Vec<T>(0);
        for (int j = 0; j < kWidth && !batch.is_regular; ++j) {
          for (int k = 0; k < kWidth; ++k)
            columns[j] = if_tap_is_column(batch, row, k, j, columns[j] + terms[k], columns[j]);
        }
        zip(columns);
        for (int k = 0; k < kWidth; ++k) store(stage[channel][row][0] + k * kPoints, columns[k]);
      }
    }
    for (int pass = 0; pass < std::min(kPasses, kPoints); ++pass) {
      for (int row = 0; row < rows; ++row) {
        if (present[row] == 0) continue;
        int64_t offsets[divide_up(kPoints, kPasses)];
        for (int i = 0; i * kPasses < kPoints; ++i) offsets[i] = batch.offset[row][i * kPasses + pass];
        for (int64_t channel = 0; channel < channels; ++channel) {
          T* plane = static_cast<T*>(map.planes) + (first + channel) * map.channel_stride;
          if (pass == 0 && row == rows - 1) prefetch_below(map, plane, batch.offset[row]);
          FOVEAL_UNROLL
          for (int i = 0; i * kPasses < kPoints; ++i) {
            const T* window = stage[channel][row][i * kPasses + pass];
            if (is_contiguous) {
              *reinterpret_cast<Window*>(plane + offsets[i]) += *reinterpret_cast<const Window*>(window);
            } else {
              for (int k = 0; k < kWidth && k < map.columns; ++k) plane[offsets[i] + k * map.x_stride] += window[k];
            }
          }
        }
      }
    }
  }
}

}  // namespace

template <typename T>
void AcrossPoints<T>::gather(const Batch& batch, T* samples) const {
  for_each_row(
      *this, batch,
      [&batch, samples, stride = sample_stride]<int kWidth>(int64_t channel, int row, const Vec<T>(&pixels)[kWidth]) {
        T* sample = samples + channel * stride;
        Vec<T> sum = load<T>(batch.weight[row * kWidth]) * pixels[0];
        for (int k = 1; k < kWidth; ++k) sum = fmadd(load<T>(batch.weight[row * kWidth + k]), pixels[k], sum);
        store(sample, sum + load<T>(row == 0 ? batch.blank : sample));
      });
}

template <typename T>
void AcrossPoints<T>::contract(const Batch& batch, const T* samples, Vec<T>* products) const {
  for_each_row(
      *this, batch,
      [samples, products, stride = sample_stride]<int kWidth>(int64_t channel, int row, const Vec<T>(&pixels)[kWidth]) {
        const Vec<T> sample = load<T>(samples + channel * stride);
        for (int k = 0; k < kWidth; ++k)
          products[row * kWidth + k] = fmadd(sample, pixels[k], products[row * kWidth + k]);
      });
}

template <typename T>
void AcrossPoints<T>::scatter(const Batch& batch, const T* samples) const {
  in_width(batch.width, [&]<int kWidth>() { add_windows<T, kWidth>(*this, batch, samples); });
}

template struct AcrossPoints<float>;
template struct AcrossPoints<double>;

}  // namespace foveal::cpu::FOVEAL_ISA
