// Nearest mode only copies. Each point gets a byte offset. Out-of-bounds points read offset 0, and are patched later.
#include <vector>

#include "core/cpu/gathers.h"
#include "engines/points/cpu/packed_maps.h"
#include "engines/points/cpu/pictures.h"
#include "engines/points/cpu/windows.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// Where a run's points lie in a map.
template <typename Offset>
struct Picks {
  /// The points of a run that get a constant in place of a pixel.
  struct List {
    FOVEAL_INLINE void add(int64_t first, PointMask lanes) {
      for_each_point(lanes, [&](int lane) { points[count++] = uint8_t(first + lane); });
    }

    uint8_t points[Run::kMaxPoints];
    int count;
  };
  static_assert(Run::kMaxPoints <= 256);

  alignas(64) Offset offsets[Run::kMaxPoints];  // in bytes
  Range copied;                                 // all points before and after these lie off the map
  List off_map, not_a_number;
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

  FOVEAL_FLATTEN void pick(const RunValues<T>& coordinates, int64_t count, Picks<Offset>& picks) const {
    with_constant_options<1>(options_, [&](const Interpolation options) __attribute__((always_inline)) {
      pick_with(options, coordinates, count, picks);
    });
  }

  int64_t ahead(const PrefetchPredictor& lookahead) const { return lookahead.distance(strides_); }

 private:
  static constexpr int64_t kStretch = 32;  // points that are checked together

  FOVEAL_INLINE void pick_with(const Interpolation options, const RunValues<T>& coordinates, int64_t count,
                               Picks<Offset>& picks) const {
    const Picker self = *this;  // a local copy, so that the stores below cannot alias it
    Range copied{0, 0};
    picks.off_map.count = picks.not_a_number.count = 0;
    const auto reach = [&](int64_t first, int64_t end) {
      if (copied.end == 0) copied = {first, first};
      for (; copied.end < first; copied.end += kLanes<T>) picks.off_map.add(copied.end, TapBatch<T>::kAll);
      copied.end = end;
    };
    bool is_hopeful = true;
    for (int64_t first = 0; first < count;) {
      if constexpr (std::is_same_v<T, float> && std::is_same_v<Offset, int32_t>) {
        while (is_hopeful && is_short_ && first + kStretch <= count &&
               self.try_stretch(options, coordinates, first, picks.offsets)) {
          reach(first, first + kStretch);
          first += kStretch;
        }
        if (first == count) break;
      }
      const PointMask inside = self.pick_batch(options, coordinates, first, count, picks);
      if (inside != 0) reach(first, first + kLanes<T>);
      is_hopeful = inside == TapBatch<T>::kAll && (first + kLanes<T>) % kStretch == 0;
      first += kLanes<T>;
    }
    picks.copied = {copied.begin, std::min(copied.end, count)};
  }

  /// The fast path. Its offsets are valid only if all the points turn out to be in bounds.
  FOVEAL_INLINE bool try_stretch(const Interpolation& options, const RunValues<T>& coordinates, int64_t first,
                                 Offset* offsets) const {
    // The magic number rounds to even and leaves the integer in the low bits. Out of bounds comes out too large.
    const Vec<T> shift(0x1.8p23F);
    using Pixels = typename CompilerVector<uint32_t, kLanes<T>>::Type;
    Pixels farthest[kRank] = {}, is_beyond = {};
    coordinates.upcoming.prefetch(kRank, first, kStretch);
    FOVEAL_UNROLL
    for (int64_t point = 0; point < kStretch; point += kLanes<T>) {
      Pixels sum = {};
      FOVEAL_UNROLL
      for (int axis = 0; axis < kRank; ++axis) {
        const Vec<T> coordinate = load<T>(coordinates.along[axis] + first + point);
        const Vec<T> position = interior_location<kRank, 1>(options, coordinate, extents_[axis]).position;
        const Pixels pixel = bit_cast<Pixels>(position + shift) - bit_cast<Pixels>(shift);
        farthest[axis] = pixel > farthest[axis] ? pixel : farthest[axis];
        sum += pixel * uint32_t(strides_[axis]);
      }
      std::memcpy(offsets + first + point, &sum, sizeof(sum));
    }
    for (int axis = 0; axis < kRank; ++axis) is_beyond |= Pixels(farthest[axis] >= Pixels(to_words(extents_[axis])));
    return movemask(bit_cast<Vec<T>>(is_beyond)) == 0;
  }

  /// Returns the points that lie on the map. If none does, whether they join `off_map` is left to the caller.
  FOVEAL_INLINE PointMask pick_batch(const Interpolation& options, const RunValues<T>& coordinates, int64_t first,
                                     int64_t count, Picks<Offset>& picks) const {
    Vec<T> pixel[kRank], is_inside, is_number;
    coordinates.upcoming.prefetch(kRank, first);
    FOVEAL_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      pixel[axis] =
          interior_stencil<kRank, 1>(options, load<T>(coordinates.along[axis] + first), extents_[axis]).index[0];
      const Vec<T> fits = (pixel[axis] >= Vec<T>(0)) & (pixel[axis] < extents_[axis]);
      is_inside = axis == 0 ? fits : is_inside & fits;
      const Vec<T> is_ordered = pixel[axis] >= Vec<T>(-INFINITY);
      is_number = axis == 0 ? is_ordered : is_number & is_ordered;
    }
    const PointMask inside = movemask(is_inside), exists = TapBatch<T>::first_points(count - first);
    picks.not_a_number.add(first, exists & ~movemask(is_number));
    typename CompilerVector<Offset, kLanes<T>>::Type offsets = {};
    if (inside != 0) {
      picks.off_map.add(first, exists & ~inside);
      for (int axis = 0; axis < kRank; ++axis) {
        offsets +=
            __builtin_convertvector(to_words(pixel[axis] & is_inside), decltype(offsets)) * Offset(strides_[axis]);
      }
    }
    std::memcpy(picks.offsets + first, &offsets, sizeof(offsets));
    return inside;
  }

  Vec<T> extents_[kRank];
  int64_t strides_[kRank];
  Interpolation options_;
  bool is_short_ = true;  // whether try_stretch() can round all positions on the map
};

/// What is copied at once: one element, or all channels of a pixel if they lie together on both sides.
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
void copy_cells(const Cells& given, const Picks<Offset>& picks, int64_t count) {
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
  std::vector<char> constants(2 * channels * bytes);  // a pixel of the fill, then one for a NaN coordinate
  dispatch_element_type(map.element, [&]<typename Stored>(Stored) {
    for (int64_t i = 0; i < 2 * channels; ++i) {
      const auto value = stored_as<Stored>(i < channels ? job.fill.of(i) : double(NAN));
      std::memcpy(&constants[i * bytes], &value, sizeof(value));
    }
  });
  const int64_t together = map.stride[1] == 1 && job.samples.stride[1] == 1 ? channels : 1;
  const auto copy = copier_of<Offset>(together * bytes);
  int64_t plane_bytes = together * bytes;
  for (int axis = 2; axis < map.rank; ++axis) plane_bytes += (map.size[axis] - 1) * map.stride[axis] * bytes;
  const bool gathers = plane_bytes >= 4 && uses_hardware_gather<float, 1>();
  RunValues<T> coordinates;
  const Picker<T, kRank, Offset> picker(job);
  Picks<Offset> picks;
  PrefetchPredictor lookahead;
  for (Run run{}; next(run);) {
    source.read(run, coordinates);
    coordinates.pad_last_vector(kRank, run.count);
    lookahead.follow(job, run, coordinates);
    picker.pick(coordinates, run.count, picks);
    for (int64_t channel = 0; channel < channels; channel += together) {
      const Block samples = runs.samples(run, {channel, channel + together});
      const char* plane = map.as<char>() + (run.image * map.stride[0] + channel * map.stride[1]) * bytes;
      copy({plane, static_cast<char*>(samples.data), together * bytes, samples.column_stride * bytes,
            &constants[channel * bytes], &constants[(channels + channel) * bytes], picker.ahead(lookahead),
            runs.prefetch_distance() * samples.column_stride * bytes, channel * 3 % 8,
            gathers ? plane + plane_bytes - 4 : nullptr},
           picks, run.count);
    }
  }
}

}  // namespace

template <typename T>
void copy_nearest(const PointsJob& job, const Runs& runs, const CoordinateSource<T>& source, NextRun next) {
  const bool is_small = strides_of(job.input).span * bytes_of(job.input.element) <= INT32_MAX;
  if (job.rank() == 3) return (is_small ? copy_runs<T, 3, int32_t> : copy_runs<T, 3, int64_t>)(job, runs, source, next);
  (is_small ? copy_runs<T, 2, int32_t> : copy_runs<T, 2, int64_t>)(job, runs, source, next);
}

template void copy_nearest(const PointsJob&, const Runs&, const CoordinateSource<float>&, NextRun);
template void copy_nearest(const PointsJob&, const Runs&, const CoordinateSource<double>&, NextRun);

}  // namespace foveal::cpu::FOVEAL_ISA
