// Nearest mode only copies. Points off the map read its first pixel, and are masked or patched afterwards.
#include <vector>

#include "core/cpu/gathers.h"
#include "engines/points/cpu/pictures/picker.h"
#include "engines/points/cpu/pictures/pictures.h"
#include "engines/points/cpu/taps/packed_maps.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// Distances count bytes.
struct Cells {
  const char* map;
  char* samples;
  int64_t bytes, sample_step;
  const char *fill, *not_a_number;
  int64_t ahead;          // the prefetch offset: from a point's cell to one that a later run will read
  int64_t samples_ahead;  // the same for the samples
  int64_t prefetch_lane;  // which of each eight points prefetches; channels that share cache lines take turns
  const char* last_word;  // of the map, or null if there is no hardware gather to read words
};

/// Copies narrow cells to neighbouring samples by way of a vector, which saves most of their stores.
template <typename Cell, int kCount, typename Offset>
FOVEAL_INLINE void collect(const char* map, const Offset* offsets, char* samples) {
  constexpr int kTogether = 16 / sizeof(Cell);
  FOVEAL_UNROLL
  for (int first = 0; first < kCount; first += kTogether) {
    typename CompilerVector<Cell, kTogether>::Type cells = {};
    FOVEAL_UNROLL
    for (int i = 0; i < kTogether; ++i) {
      Cell cell = 0;
      std::memcpy(&cell, map + offsets[first + i], sizeof(cell));
      cells[i] = cell;
    }
    std::memcpy(samples + first * sizeof(Cell), &cells, sizeof(cells));
  }
}

/// collect() with the hardware gather, for whole vectors of `points`. Returns the first point that is left.
template <int kBytes>
FOVEAL_INLINE int64_t gather_cells(const Cells& cells, const int32_t* offsets, Range points) {
  using Offsets = Words<float>;
  const Offsets last = Offsets{} + int32_t(cells.last_word - cells.map);
  int64_t point = points.begin;
  for (; point + kLanes<float> <= points.end; point += kLanes<float>) {
    char* const samples = cells.samples + point * kBytes;
    prefetch(samples, cells.samples_ahead);
    for (int i = 0; i < kLanes<float>; i += 8)
      prefetch(cells.map, offsets[point + i + cells.prefetch_lane] + cells.ahead);
    Offsets own;
    std::memcpy(&own, offsets + point, sizeof(own));
    if constexpr (kBytes == 4) {
      store(reinterpret_cast<float*>(samples), gather_words(cells.map, own));
    } else {  // the map's last bytes come from its last word
      const Offsets start = own < last ? own : last;
      const Offsets words = bit_cast<Offsets>(gather_words(cells.map, start)) >> (own - start) * 8;
      const auto bytes = __builtin_convertvector(words, typename CompilerVector<uint8_t, kLanes<float>>::Type);
      std::memcpy(samples, &bytes, sizeof(bytes));
    }
  }
  return point;
}

/// `kBytes` is 0 if it is not a constant.
template <int kBytes, typename Offset>
void copy_cells(const Cells& given, const Places<Offset>& picks, int64_t count) {
  // A local copy, so that stores cannot alias it. Copying by member avoids a store-forwarding stall.
  const Cells cells{given.map,          given.samples, given.bytes,         given.sample_step,   given.fill,
                    given.not_a_number, given.ahead,   given.samples_ahead, given.prefetch_lane, given.last_word};
  const auto copy = [=](char* to, const char* from) __attribute__((always_inline)) {
    constexpr int64_t kPiece = 16;
    if (kBytes > 0 || cells.bytes < kPiece) return void(std::memcpy(to, from, kBytes > 0 ? kBytes : cells.bytes));
    for (int64_t i = 0; i < cells.bytes - kPiece; i += kPiece) std::memcpy(to + i, from + i, kPiece);
    std::memcpy(to + cells.bytes - kPiece, from + cells.bytes - kPiece, kPiece);
  };
  const auto copy_all = [&, copied = picks.copied](int64_t step) __attribute__((always_inline)) {
    char constant[std::max(kBytes, 1)];  // a local copy, so that stores cannot alias it
    std::memcpy(constant, cells.fill, kBytes);
    const char* fill = kBytes > 0 ? constant : cells.fill;
    for (int64_t i = 0; i < copied.begin; ++i) copy(cells.samples + i * step, fill);
    constexpr int kAtOnce = kBytes == 1 ? 16 : 8;
    int64_t point = copied.begin;
    if constexpr ((kBytes == 1 || kBytes == 4) && kHasHardwareGather<float, 1> && sizeof(Offset) == 4) {
      if (cells.last_word != nullptr && step == kBytes) point = gather_cells<kBytes>(cells, picks.offsets, copied);
    }
    for (; point + kAtOnce <= copied.end; point += kAtOnce) {
      prefetch(cells.samples, point * step + cells.samples_ahead);
      prefetch(cells.map, picks.offsets[point + cells.prefetch_lane] + cells.ahead);
      if ((kBytes == 1 || kBytes == 4) && step == kBytes) {
        if (kBytes == 1) prefetch(cells.map, picks.offsets[point + kAtOnce / 2] + cells.ahead);
        using Cell = std::conditional_t<kBytes == 1, uint8_t, uint32_t>;
        collect<Cell, kAtOnce>(cells.map, picks.offsets + point, cells.samples + point * kBytes);
        continue;
      }
      FOVEAL_UNROLL
      for (int i = 0; i < kAtOnce; ++i) copy(cells.samples + (point + i) * step, cells.map + picks.offsets[point + i]);
    }
    for (; point < copied.end; ++point) copy(cells.samples + point * step, cells.map + picks.offsets[point]);
    for (int64_t i = copied.end; i < count; ++i) copy(cells.samples + i * step, fill);
  };
  kBytes > 0 && cells.sample_step == kBytes ? copy_all(kBytes) : copy_all(cells.sample_step);
  for (int i = 0; i < picks.off_map.count; ++i)
    copy(cells.samples + picks.off_map.points[i] * cells.sample_step, cells.fill);
  for (int i = 0; i < picks.not_a_number.count; ++i) {
    copy(cells.samples + picks.not_a_number.points[i] * cells.sample_step, cells.not_a_number);
  }
}

/// Some planes of a map and of a run's neighbouring samples, whose elements are as wide as a T. Distances count bytes.
struct PlaneCells {
  const char *map, *fill;
  char* samples;
  int64_t planes, map_stride, samples_stride;
  int64_t ahead, samples_ahead;  // as in Cells
  bool prefetches;
};

/// copy_cells() for whole vectors of a few planes, which share the loads of the offsets. The last vector is moved back,
/// so `count` must fill one.
template <typename T, int kPlanes>
FOVEAL_INLINE void copy_few_planes(const PlaneCells& cells, int64_t first, const Picks<T, int32_t>& picks,
                                   int64_t count) {
  const char* maps[kPlanes];
  T* samples[kPlanes];
  Vec<T> fills[kPlanes];
  FOVEAL_UNROLL
  for (int k = 0; k < kPlanes; ++k) {
    maps[k] = cells.map + (first + k) * cells.map_stride;
    asm("" : "+r"(maps[k]));  // or GCC adds each offset to the first plane, in an instruction of its own
    samples[k] = reinterpret_cast<T*>(cells.samples + (first + k) * cells.samples_stride);
    T fill;
    std::memcpy(&fill, cells.fill + (first + k) * sizeof(T), sizeof(T));
    fills[k] = fill;
  }
  const int64_t ahead = cells.ahead, samples_ahead = cells.samples_ahead;
  const Range copied = picks.copied;
  const bool prefetches = cells.prefetches;
  for (int64_t batch = 0; batch < count; batch += kLanes<T>) {
    const int64_t point = std::min(batch, count - kLanes<T>);
    Vec<T> own[kPlanes];
    const bool reads = copied.contains(batch) || point < batch;
    if (reads) gather_from_each<false, 1>(maps, picks.offsets + point, 0, own);
    const Vec<T> is_inside = load<T>(picks.is_inside + point);
    FOVEAL_UNROLL
    for (int k = 0; k < kPlanes; ++k)
      store(samples[k] + point, reads ? Vec<T>::blendv(fills[k], own[k], is_inside) : fills[k]);
    if (!prefetches) continue;
    FOVEAL_UNROLL
    for (int k = 0; k < kPlanes; ++k) {
      prefetch(maps[k], picks.offsets[point + k * 3 % kLanes<T>] + ahead);
      prefetch(reinterpret_cast<char*>(samples[k] + point), samples_ahead);
    }
  }
}

template <typename T>
__attribute__((noinline)) FOVEAL_FLATTEN void copy_planes(const PlaneCells& cells, const Picks<T, int32_t>& picks,
                                                          int64_t count) {
  for_each_few_planes(cells.planes,
                      [&]<int kPlanes>(int64_t first) { copy_few_planes<T, kPlanes>(cells, first, picks, count); });
}

template <typename Offset>
auto copier_of(int64_t bytes) {
  auto* copier = copy_cells<0, Offset>;
  [&]<int... kBytes>(std::integer_sequence<int, kBytes...>) {
    ((copier = bytes == kBytes ? copy_cells<kBytes, Offset> : copier), ...);
  }(std::integer_sequence<int, 1, 2, 3, 4, 8, 12, 16>());
  return copier;
}

template <typename T, int kRank, typename Offset>
void copy_runs(const PointsJob& job, const Runs& runs, const CoordinateSource<T>& source, NextRun next) {
  const View& map = job.input;
  const int64_t channels = map.size[1], bytes = bytes_of(map.element);
  const std::vector<char> fill = constant_pixel(job, job.fill), not_a_number = constant_pixel(job, {1, {NAN}});
  const int64_t together = channels_of_cell(job);
  const auto copy = copier_of<Offset>(together * bytes);
  int64_t plane_bytes = together * bytes;
  for (int axis = 2; axis < map.rank; ++axis) plane_bytes += (map.size[axis] - 1) * map.stride[axis] * bytes;
  const bool gathers = plane_bytes >= 4 && uses_hardware_gather<float, 1>();
  const bool fills_vectors = together == 1 && bytes == sizeof(T) && !gathers;
  const bool prefetches =
      map.size[0] * channels * plane_bytes > 2 * tuning::kL2Bytes;  // or that costs more than it saves
  RunValues<T> coordinates;
  const Picker<T, kRank, Offset> picker(job);
  Picks<T, Offset> picks;
  PrefetchPredictor lookahead;
  for (Run run{}; next(run);) {
    source.read(run, coordinates);
    coordinates.pad_last_vector(kRank, run.count);
    lookahead.follow(job, run, coordinates);
    picker.pick(coordinates, run.count, picks);
    const char* image = map.as<char>() + run.image * map.stride[0] * bytes;
    const Block all = runs.samples(run, {0, channels});
    const int64_t ahead = picker.ahead(lookahead), samples_ahead = runs.prefetch_distance() * all.column_stride * bytes;
    if constexpr (kHasVectorRegisters && sizeof(Offset) == 4) {
      if (fills_vectors && all.column_stride == 1 && run.count >= kLanes<T> && picks.not_a_number.count == 0) {
        copy_planes<T>({image, fill.data(), static_cast<char*>(all.data), channels, map.stride[1] * bytes,
                        all.lane_stride * bytes, ahead, samples_ahead, prefetches},
                       picks, run.count);
        continue;
      }
    }
    picks.list_off_map();
    for (int64_t channel = 0; channel < channels; channel += together) {
      const char* plane = image + channel * map.stride[1] * bytes;
      copy({plane, static_cast<char*>(all.data) + channel * all.lane_stride * bytes, together * bytes,
            all.column_stride * bytes, &fill[channel * bytes], &not_a_number[channel * bytes], ahead, samples_ahead,
            channel * 3 % 8, gathers ? plane + plane_bytes - 4 : nullptr},
           picks, run.count);
    }
  }
}

}  // namespace

std::vector<char> constant_pixel(const PointsJob& job, const Fill& values) {
  std::vector<char> pixel(job.input.size[1] * bytes_of(job.input.element));
  dispatch_element_type(job.input.element, [&]<typename Stored>(Stored) {
    for (int64_t channel = 0; channel < job.input.size[1]; ++channel) {
      const auto value = stored_as<Stored>(values.of(channel));
      std::memcpy(&pixel[channel * sizeof(value)], &value, sizeof(value));
    }
  });
  return pixel;
}

template <typename T>
void copy_nearest(const PointsJob& job, const Runs& runs, const CoordinateSource<T>& source, NextRun next) {
  const bool is_small = strides_of(job.input).span * bytes_of(job.input.element) <= INT32_MAX;
  if (job.rank() == 3) return (is_small ? copy_runs<T, 3, int32_t> : copy_runs<T, 3, int64_t>)(job, runs, source, next);
  (is_small ? copy_runs<T, 2, int32_t> : copy_runs<T, 2, int64_t>)(job, runs, source, next);
}

template void copy_nearest(const PointsJob&, const Runs&, const CoordinateSource<float>&, NextRun);
template void copy_nearest(const PointsJob&, const Runs&, const CoordinateSource<double>&, NextRun);

}  // namespace foveal::cpu::FOVEAL_ISA
