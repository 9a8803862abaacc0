// Bilinear samples of a uint8 image, with vectors across points.
//
// One load fetches a row of a point's window with all its channels. Its two pixels are weighed as 16-bit integers, and
// the two rows in float32. Before the final rounding, a sample is within 0.01 levels of a float32 image's.
//
// In a single plane, four points on a smooth line lie in a *patch* of 16 columns and a few rows. Loading those rows,
// and picking from them with shuffles, takes fewer steps than loading each window.
#include "core/cpu/gathers.h"
#include "core/cpu/narrow_lanes.h"
#include "engines/points/cpu/pictures/pictures.h"
#include "engines/points/cpu/taps/packed_maps.h"
#include "engines/points/cpu/taps/windows.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

using Floats = Vec<float>;
constexpr int kPoints = kLanes<float>;

/// The number of interleaved channels in a pixel: 1 for a planar image.
int64_t interleaved_channels(const View& map) {
  return map.stride[3];
}

/// A weight of 1 along a row. It is negative, because 2^15 would not fit 16 bits.
constexpr float kWholeWeight = -0x1p15F;

struct Batch {
  enum class Kind : uint8_t {
    kInPatches,
    kInterior,
    kAtBorder,
    kOffMap,
    kIrregular,  // a full-width load would read past the end of the map, or miss a pixel beyond a seam
  };

  /// Takes two weights along each axis.
  FOVEAL_INLINE void set_weights(const Floats (&along)[2][2]) {
    const auto fixed = [](Floats weight) {
      return bit_cast<PackedWords>(fmadd(weight, Floats(kWholeWeight), Floats(kRoundingShift)));
    };
    column_weights = pair_of(fixed(along[0][0]), fixed(along[0][1]));
    for (int row = 0; row < 2; ++row) row_weights[row] = along[1][row] * Floats(1 / kWholeWeight);
  }

  PackedWords column_weights;
  Floats row_weights[2];
  Floats off_map;                                    // the fill's weight, which an interior batch lacks
  PackedWords in_patch;                              // a window's column and row
  alignas(sizeof(Floats)) int32_t corners[kPoints];  // of the windows, or of their patches
  PointMask wraps[2];  // along x and y, the points whose second pixel is the map's first, under circular padding
  Kind kind;
};

template <int kChannels>
class Blender {
 public:
  explicit Blender(const PointsJob& job)
      : job_(job),
        row_stride_(job.input.stride[2]),
        last_corner_(int32_t(strides_of(job.input).span - 1 + kChannels - row_stride_ - 4 * kWords)) {}

  FOVEAL_FLATTEN void plan(const RunValues<float>& coordinates, int64_t count) {
    if (kChannels == 1 && has_patches_) choose_patches(coordinates, count);
    with_constant_options<2>(job_.options, [&](const Interpolation options) __attribute__((always_inline)) {
      plan_with(options, coordinates, count);
    });
  }

  /// `samples` is the output for the kChannels channels that are interleaved in `plane`.
  FOVEAL_FLATTEN void blend(const char* plane, const Block& samples, int64_t first_channel,
                            const PrefetchPredictor& lookahead) const {
    alignas(64) uint32_t pixels[Run::kMaxPoints];
    for_each_batch(plane, samples.columns, first_channel, lookahead, [&](int64_t first, const auto& level) {
      const PackedWords result = packed(level);
      std::memcpy(pixels + first, &result, sizeof(result));
    });
    write(pixels, samples);
  }

  /// The same without rounding, into float32 planes that are padded to whole vectors.
  FOVEAL_FLATTEN void blend_to_floats(const char* plane, const Block& samples, int64_t first_channel,
                                      const PrefetchPredictor& lookahead) const {
    float* const planes = static_cast<float*>(samples.data);
    const int64_t stride = samples.lane_stride;
    for_each_batch(plane, samples.columns, first_channel, lookahead, [&](int64_t first, const auto& level) {
      FOVEAL_UNROLL
      for (int channel = 0; channel < kChannels; ++channel) store(planes + channel * stride + first, level(channel));
    });
  }

 private:
  static constexpr int kWords = kChannels <= 2 ? 1 : 2;  // 32-bit words per row of a window

  static constexpr int64_t kTriedTogether = 64;
  static constexpr int kPatchPoints = 4, kFewestPatchRows = 3, kMostPatchRows = 5;

  struct Windows {
    char bytes[2][kPoints][4 * kWords];
  };

  /// For each row of the windows and each channel, its two pixels as 16-bit halves.
  struct Pairs {
    PackedWords of[2][kChannels];
  };

  /// Calls `visit(first point, level)` for each batch. `level(channel)` gives its samples.
  template <typename Visit>
  FOVEAL_INLINE void for_each_batch(const char* plane, int64_t count, int64_t first_channel,
                                    const PrefetchPredictor& lookahead, const Visit& visit) const {
    Floats fill[kChannels];
    for (int channel = 0; channel < kChannels; ++channel) fill[channel] = float(job_.fill.of(first_channel + channel));
    const bool gathers_in_hardware = kHasHardwareGather<float, kWords> && gathers_in_hardware_;
    const int64_t ahead = row_stride_ + lookahead.distance({kChannels, row_stride_});
    const int prefetch_lane = lookahead.lane<float>(), patch_rows = patch_rows_;
    const int64_t row_stride = row_stride_;
    const char* rows[2] = {plane, plane + row_stride_};
    asm("" : "+r"(rows[1]));  // as in load_cells()
    const Batch* next = batches_;
    for (int64_t first = 0; first < count; first += kPoints) {
      const Batch& batch = *next++;
      const auto load_in_place = [&] {
        prefetch(plane, batch.corners[prefetch_lane] + ahead);
        return gathers_in_hardware ? load_pairs<true>(rows, batch.corners) : load_pairs<false>(rows, batch.corners);
      };
      const auto blend_pairs = [&](const Pairs& pairs, int channel) {
        const auto row = [&](int index) {
          return to_floats(dot_pairs(pairs.of[index][channel], batch.column_weights));
        };
        return fmadd(row(1), batch.row_weights[1], row(0) * batch.row_weights[0]);
      };
      if (kChannels == 1 && batch.kind == Batch::Kind::kInPatches) {
        prefetch(plane, batch.corners[prefetch_lane] + ahead);
        const Pairs pairs = pick_pairs(plane, row_stride, patch_rows, batch);
        visit(first, [&](int channel) { return blend_pairs(pairs, channel); });
      } else if (batch.kind == Batch::Kind::kInterior) [[likely]] {
        const Pairs pairs = load_in_place();
        visit(first, [&](int channel) { return blend_pairs(pairs, channel); });
      } else if (batch.kind == Batch::Kind::kOffMap) {
        visit(first, [&](int channel) { return fill[channel]; });
      } else {
        const Pairs pairs = batch.kind == Batch::Kind::kAtBorder ? load_in_place() : load_exactly(plane, batch);
        visit(first, [&](int channel) { return fmadd(batch.off_map, fill[channel], blend_pairs(pairs, channel)); });
      }
    }
  }

  template <bool kInHardware>
  FOVEAL_INLINE static Pairs load_pairs(const char* const (&rows)[2], const int32_t* offsets) {
    // Each word becomes the pixels of one channel, (a, 0, b, 0), or those of two, (a0, a1, b0, b1).
    constexpr ByteOrder kOrders[] = {
        {0, -1, 1, -1, 4, -1, 5, -1}, {0, 1, 2, 3, 4, 5, 6, 7}, {0, 1, 3, 4, 2, -1, 5, -1}, {0, 1, 4, 5, 2, 3, 6, 7}};
    Floats words[2][kWords];
    FOVEAL_UNROLL
    for (int k = 0; k < kWords; ++k) {
      Floats pieces[2];
      gather_from_each<kInHardware, kWords>(rows, offsets, k, pieces);
      for (int row = 0; row < 2; ++row)
        words[row][k] = bit_cast<Floats>(shuffle_bytes<kOrders[kChannels - 1]>(bit_cast<PackedWords>(pieces[row])));
    }
    Pairs pairs;
    FOVEAL_UNROLL
    for (int row = 0; row < 2; ++row) {
      unzip(words[row]);
      FOVEAL_UNROLL
      for (int channel = 0; channel < kChannels; ++channel) {
        const auto halves = bit_cast<Halves>(words[row][channel / 2]);
        const bool is_alone = channel % 2 == 0 && channel == kChannels - 1;
        pairs.of[row][channel] = bit_cast<PackedWords>(is_alone           ? halves
                                                       : channel % 2 == 0 ? halves & 255
                                                                          : halves >> 8);
      }
    }
    return pairs;
  }

  FOVEAL_INLINE static Pairs pick_pairs(const char* plane, int64_t row_stride, int rows, const Batch& batch) {
    int32_t corners[kPoints / kPatchPoints];
    for (int patch = 0; patch < kPoints / kPatchPoints; ++patch) corners[patch] = batch.corners[patch * kPatchPoints];
    const PackedWords columns = shuffle_bytes<ByteOrder{0, -1, 0, -1, 4, -1, 4, -1}>(batch.in_patch) + 0xFF01FF00;
    const PackedWords top_row = batch.in_patch >> 16;
    const auto pick = [&](int row) {
      return look_up_bytes(load_sixteens<PackedWords>(plane + row * row_stride, corners), columns);
    };
    PackedWords above = pick(1), top = pick(0), bottom = above;
    FOVEAL_UNROLL
    for (int row = 2; row < kMostPatchRows; ++row) {
      if (row >= kFewestPatchRows && row >= rows) break;
      const PackedWords below = pick(row);
      top = top_row == row - 1 ? above : top, bottom = top_row == row - 1 ? below : bottom;
      above = below;
    }
    Pairs pairs{};
    pairs.of[0][0] = top, pairs.of[1][0] = bottom;
    return pairs;
  }

  /// Judges by the steps at the run's ends. Each batch is checked in any case.
  FOVEAL_INLINE void choose_patches(const RunValues<float>& coordinates, int64_t count) {
    patch_rows_ = 0;
    if (count < kPoints) return;
    float reach[2];
    for (int axis = 0; axis < 2; ++axis) {
      const float* along = coordinates.along[axis];
      const float scale = float(pixels_per_unit(job_, axis)) * (kPatchPoints - 1);
      const float first = (along[1] - along[0]) * scale, last = (along[count - 1] - along[count - 2]) * scale;
      if (!(std::abs(first - last) < 0.25F && first * last >= 0)) return;
      reach[axis] = std::max(std::abs(first), std::abs(last));
      lowest_point_[axis] = first + last < 0 ? kPatchPoints - 1 : 0;
    }
    if (reach[0] < kPatchColumns - 2 && reach[1] < kMostPatchRows - 2) patch_rows_ = int(reach[1]) + kFewestPatchRows;
  }

  FOVEAL_INLINE void plan_with(const Interpolation options, const RunValues<float>& coordinates, int64_t count) {
    const Floats extents[2] = {float(job_.extent(0)), float(job_.extent(1))};
    // A load from the last row could reach beyond the map, so its windows do not count as interior.
    const auto last_x = int32_t(job_.extent(0) - 2), last_y = row_stride_ < 2 ? -1 : int32_t(job_.extent(1) - 3);
    const auto row_stride = uint32_t(row_stride_);
    const Upcoming<float> upcoming = coordinates.upcoming;
    const int patch_rows = kChannels == 1 ? patch_rows_ : 0;
    const auto pair = [](int64_t low, int64_t high) { return PackedWords{} + uint32_t(low | high << 16); };
    const PackedWords lowest = pair(0x0100 + 0x0404 * lowest_point_[0], 0x0302 + 0x0404 * lowest_point_[1]);
    const auto last_in_patch = bit_cast<Halves>(pair(kPatchColumns - 2, std::max(patch_rows - 2, 0)));
    const auto stencil_at = [&](int64_t first) __attribute__((always_inline)) {
      geometry::Stencil<Floats, 2, 2> stencil;
      for (int axis = 0; axis < 2; ++axis) {
        stencil.axes[axis] =
            interior_stencil<2, 2>(options, load<float>(coordinates.along[axis] + first), extents[axis]);
      }
      return stencil;
    };
    // Plans a batch as if it were of this kind. A lane's sign says that it is not.
    const auto assume = [&](Batch::Kind kind, int64_t first, Batch& batch) __attribute__((always_inline)) {
      const auto stencil = stencil_at(first);
      const Floats shift(kRoundingShift);  // with which NaN and all that is huge come out of bounds
      PackedWords starts[2];
      Floats weights[2][2];
      for (int axis = 0; axis < 2; ++axis) {
        starts[axis] = bit_cast<PackedWords>(stencil.axes[axis].index[0] + shift) - bit_cast<PackedWords>(shift);
        stencil.axes[axis].weights(0, weights[axis]);
      }
      batch.set_weights(weights);
      batch.kind = kind;
      PackedWords signs = starts[0] | starts[1] | (last_x - starts[0]), corners;
      if (kind == Batch::Kind::kInPatches) {
        const PackedWords pixels = pair_of(starts[0], starts[1]), corner = look_up_bytes(pixels, lowest);
        const Halves in_patch = bit_cast<Halves>(pixels) - bit_cast<Halves>(corner);
        const auto is_beyond = bit_cast<PackedWords>(in_patch | (last_in_patch - in_patch));
        signs |= is_beyond | is_beyond << 16 | (last_y + 2 - patch_rows - starts[1]);
        batch.in_patch = bit_cast<PackedWords>(in_patch);
        corners = PackedWords(dot_pairs(corner, pair(1, row_stride)));
      } else {
        signs |= last_y - starts[1];
        corners = starts[0] * kChannels + starts[1] * row_stride;
      }
      std::memcpy(batch.corners, &corners, sizeof(corners));
      return signs;
    };
    const auto holds = [](PackedWords signs) { return movemask(bit_cast<Floats>(Words<float>(signs) < 0)) == 0; };
    const auto holds_for_all = [&](Batch::Kind kind, Range points) __attribute__((always_inline)) {
      PackedWords signs = {};
      Batch* next = batches_ + points.begin / kPoints;
      for (int64_t first = points.begin; first < points.end; first += kPoints) {
        upcoming.prefetch(2, first);
        signs |= assume(kind, first, *next++);
      }
      return holds(signs);
    };
    // A branch on each batch would wait for its whole chain of arithmetic, so several are tried together.
    bool was_off_map = false;
    for (int64_t piece = 0; piece * kTriedTogether < count; ++piece) {
      const Range points = Range::piece(count, kTriedTogether, piece);
      if (!was_off_map && (patch_rows > 0 ? holds_for_all(Batch::Kind::kInPatches, points)
                                          : holds_for_all(Batch::Kind::kInterior, points)))
        continue;
      for (int64_t first = points.begin; first < points.end; first += kPoints) {
        Batch& batch = batches_[first / kPoints];
        const auto stencil = stencil_at(first);
        const auto misses = [&](int axis) {
          const Floats start = stencil.axes[axis].index[0];
          return (start < Floats(-1)) | (start >= extents[axis]);
        };
        was_off_map = all_true((misses(0) | misses(1)) & (stencil.initial() == Floats(0)));
        if (was_off_map) {
          batch.kind = Batch::Kind::kOffMap;
        } else if (!holds(assume(Batch::Kind::kInterior, first, batch))) {
          plan_border(coordinates, first);
        }
      }
    }
  }

  /// The slow path. A point with a NaN coordinate gets zero weights, and so gives 0.
  __attribute__((noinline)) FOVEAL_FLATTEN void plan_border(const RunValues<float>& coordinates, int64_t first) {
    Batch& batch = batches_[first / kPoints];
    const bool wraps = job_.options.padding == geometry::Padding::kCircular;
    Floats weights[2][2], starts[2], on_map(1);
    for (int axis = 0; axis < 2; ++axis) {
      auto taps =
          job_.options.stencil<2, 2>(load<float>(coordinates.along[axis] + first), Floats(float(job_.extent(axis))));
      auto& index = taps.index;
      batch.wraps[axis] = wraps ? movemask(index[1] < index[0]) : 0;
      if (wraps) index[1] = select_less(index[1], index[0], index[0] + Floats(1), index[1]);
      WindowAxis<float, 2> window;
      Floats has[2];
      starts[axis] = window.place(taps, wraps ? INFINITY : float(job_.extent(axis) - 2), has);
      window.weights(0, weights[axis]);
      for (int cell = 0; cell < 2; ++cell) weights[axis][cell] = weights[axis][cell] & has[cell];
      on_map = on_map * (weights[axis][0] + weights[axis][1] + taps.fraction * Floats(0));  // NaN stays NaN
    }
    batch.set_weights(weights);
    batch.off_map = max_unless_nan(Floats(0), Floats(1) - on_map);
    const Words<float> corners = to_words(starts[0]) * kChannels + to_words(starts[1]) * int32_t(row_stride_);
    std::memcpy(batch.corners, &corners, sizeof(corners));
    const bool is_at_end = movemask(bit_cast<Floats>(corners > last_corner_)) != 0;
    batch.kind = is_at_end || (batch.wraps[0] | batch.wraps[1]) != 0 ? Batch::Kind::kIrregular : Batch::Kind::kAtBorder;
  }

  __attribute__((noinline)) FOVEAL_FLATTEN Pairs load_exactly(const char* plane, const Batch& batch) const {
    Windows windows{};
    int32_t offsets[kPoints];
    for (int point = 0; point < kPoints; ++point) {
      const auto step = [&](int axis) { return (batch.wraps[axis] >> point & 1) != 0 ? 1 - job_.extent(axis) : 1; };
      for (int row = 0; row < 2; ++row) {
        const char* left = plane + row * step(1) * row_stride_ + batch.corners[point];
        std::memcpy(windows.bytes[row][point], left, kChannels);
        std::memcpy(windows.bytes[row][point] + kChannels, left + step(0) * kChannels, kChannels);
      }
      offsets[point] = 4 * kWords * point;
    }
    const auto* copy = reinterpret_cast<const char*>(&windows);
    return load_pairs<false>({copy, copy + sizeof(windows) / 2}, offsets);
  }

  /// Rounds `level(channel)`, which lies in [0, 255], into a byte for each channel.
  template <typename Level>
  FOVEAL_INLINE static PackedWords packed(const Level& level) {
    PackedWords bytes = {};
    FOVEAL_UNROLL
    for (int channel = 0; channel < kChannels; ++channel) {
      // Adding 2^23 rounds to even, and leaves the integer in the low byte. Of the other bytes, only the top one is not
      // zero.
      const auto bits = bit_cast<PackedWords>(level(channel) + Floats(0x1p23F));
      bytes |= channel == 0 && kChannels == 4 ? bits & 255 : bits << (8 * channel);
    }
    return bytes;
  }

  FOVEAL_INLINE static void write(const uint32_t* __restrict pixels, const Block samples) {
    auto* __restrict to = static_cast<uint8_t*>(samples.data);
    const int64_t count = samples.columns;
    if (samples.column_stride != kChannels || (kChannels > 1 && samples.lane_stride != 1)) {
      const auto split = [&](int64_t step) __attribute__((always_inline)) {
        for (int channel = 0; channel < kChannels; ++channel, to += samples.lane_stride) {
          for (int64_t i = 0; i < count; ++i) to[i * step] = uint8_t(pixels[i] >> (8 * channel));
        }
      };
      samples.column_stride == 1 ? split(1) : split(samples.column_stride);
    } else {
      store_low_bytes<kChannels>(pixels, count, to);
    }
  }

  Batch batches_[Run::kMaxPoints / kPoints];
  const PointsJob& job_;
  int64_t row_stride_;
  int32_t last_corner_;       // from which whole words can be loaded
  int patch_rows_ = 0;        // of this run, or 0 without patches
  int lowest_point_[2] = {};  // of a patch, along each axis
  bool has_patches_ = can_load_patches(job_) && takes_route(Route::kInterior, /*is_preferred=*/true);
  bool gathers_in_hardware_ = uses_hardware_gather<float, kWords>();
};

template <int kChannels>
void blend_runs(const PointsJob& job, const Runs& runs, const CoordinateSource<float>& source, NextRun next) {
  const View& map = job.input;
  Blender<kChannels> blender(job);
  RunValues<float> coordinates;
  PrefetchPredictor lookahead;
  for (Run run{}; next(run);) {
    source.read(run, coordinates);
    coordinates.pad_last_vector(2, run.count);
    lookahead.follow(job, run, coordinates);
    blender.plan(coordinates, run.count);
    for (int64_t channel = 0; channel < map.size[1]; channel += kChannels) {
      const Block samples = runs.samples(run, {channel, channel + kChannels});
      runs.prefetch_samples(samples);
      const char* plane = map.as<char>() + run.image * map.stride[0] + channel * map.stride[1];
      job.averages ? blender.blend_to_floats(plane, samples, channel, lookahead)
                   : blender.blend(plane, samples, channel, lookahead);
    }
  }
}

template <int kChannels>
void interleave_row(const uint8_t* __restrict planes, int64_t stride, int64_t columns, uint8_t* __restrict pixels) {
  FOVEAL_VECTORIZE
  for (int64_t i = 0; i < columns; ++i) {
    FOVEAL_UNROLL
    for (int channel = 0; channel < kChannels; ++channel)
      pixels[i * kChannels + channel] = planes[channel * stride + i];
  }
}

}  // namespace

bool can_interleave_bytes(const PointsJob& job) {
  const View& map = job.input;
  const bool is_expanded = map.stride[1] == 0 || map.stride[2] == 0;
  return interleaved_channels(map) == 1 && map.size[1] > 1 && map.size[1] <= 4 && !is_expanded &&
         map.size[1] * pixels_of(map) < INT32_MAX - 4;
}

View interleave_bytes(const View& planes, Buffer<uint8_t>& memory) {
  const int64_t channels = planes.size[1], rows = planes.size[2], columns = planes.size[3];
  const int64_t images = planes.stride[0] == 0 ? 1 : planes.size[0], row_bytes = columns * channels;
  View pixels = planes;
  pixels.data = memory.reserve(images * rows * row_bytes);
  std::ranges::copy(std::array{images > 1 ? rows * row_bytes : 0, int64_t{1}, row_bytes, channels}, pixels.stride);
  const auto interleave = std::array{interleave_row<2>, interleave_row<3>, interleave_row<4>}[channels - 2];
  const int64_t workers = workers_for(double(images * rows * row_bytes) / 4);
  run_tasks(workers, workers, [&](int64_t task) {
    const Range part = Range::part(images * rows, workers, task);
    for (int64_t row = part.begin; row < part.end; ++row) {
      interleave(planes.as<uint8_t>() + row / rows * planes.stride[0] + row % rows * planes.stride[2], planes.stride[1],
                 columns, &memory[row * row_bytes]);
    }
  });
  return pixels;
}

bool can_blend_bytes(const PointsJob& job) {
  const View& map = job.input;
  if (map.element != Element::kUInt8 || job.samples.element != map.element || job.rank() != 2 || job.options.width != 2)
    return false;
  const int64_t together = interleaved_channels(map);
  const bool is_dense = together == 1 || (together <= 4 && together == map.size[1] && map.stride[1] == 1);
  return is_dense && std::min(job.extent(0), job.extent(1)) >= 2 && std::max(job.extent(0), job.extent(1)) < 1 << 22 &&
         strides_of(map).span < INT32_MAX - 4;
}

void blend_bytes(const PointsJob& job, const Runs& runs, const CoordinateSource<float>& source, NextRun next) {
  constexpr std::array kBlenders{blend_runs<1>, blend_runs<2>, blend_runs<3>, blend_runs<4>};
  kBlenders[interleaved_channels(job.input) - 1](job, runs, source, next);
}

}  // namespace foveal::cpu::FOVEAL_ISA
