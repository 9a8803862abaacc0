// Bilinear samples of a uint8 image, with vectors across points.
//
// One load fetches a row of a point's window with all its channels, and shifts unpack the bytes. The arithmetic is that
// of a float32 image, so the only error is the final rounding.
#include "core/cpu/gathers.h"
#include "engines/points/cpu/pictures/pictures.h"
#include "engines/points/cpu/taps/packed_maps.h"
#include "engines/points/cpu/taps/windows.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

using Floats = Vec<float>;
using Bytes = CompilerVector<uint32_t, kLanes<float>>::Type;  // four bytes per point
constexpr int kPoints = kLanes<float>;

/// The number of interleaved channels in a pixel: 1 for a planar image.
int64_t interleaved_channels(const View& map) {
  return map.stride[3];
}

/// Extracts one byte of each 32-bit lane, and converts it to float.
FOVEAL_INLINE Floats unpack_byte(Floats words, int byte) {
#ifdef CPU_CAPABILITY_AVX2  // where one shuffle does the work of a shift and a mask
  if (byte == 1 || byte == 2) {
    const __m256i order = _mm256_setr_epi32(0, 4, 8, 12, 0, 4, 8, 12) | _mm256_set1_epi32(byte - 256);
    return _mm256_cvtepi32_ps(_mm256_shuffle_epi8(_mm256_castps_si256(words), order));
  }
#elif defined(__aarch64__)
  if (byte == 1 || byte == 2) {
    const uint32x4_t order = uint32x4_t{0, 4, 8, 12} + uint32_t(byte - 256);
    const uint8x16_t levels = vqtbl1q_u8(vreinterpretq_u8_f32(words), vreinterpretq_u8_u32(order));
    return vcvtq_f32_u32(vreinterpretq_u32_u8(levels));
  }
#endif
  return to_floats(Words<float>(bit_cast<Bytes>(words) >> (8 * byte) & 255));
}

struct Batch {
  enum class Kind : uint8_t {
    kOnMap,
    kOffMap,
    kIrregular,  // a full-width load would read past the end of the map, or miss a pixel beyond a seam
  };

  Floats weights[4], off_map;
  alignas(sizeof(Floats)) int32_t corners[kPoints];
  PointMask wraps[2];  // along x and y, the points whose second pixel is the map's first, under circular padding
  Kind kind;
};

template <int kChannels>
class Blender {
 public:
  explicit Blender(const PointsJob& job) : job_(job), row_stride_(job.input.stride[2]) {
    for (int axis = 0; axis < 2; ++axis) {
      last_start_[axis] = geometry::largest_not_above<float>(double(job.extent(axis) - 2));
    }
  }

  FOVEAL_FLATTEN void plan(const RunValues<float>& coordinates, int64_t count) {
    with_constant_options<2>(job_.options, [&](const Interpolation options) __attribute__((always_inline)) {
      plan_with(options, coordinates, count);
    });
  }

  /// `samples` is the output for the kChannels channels that are interleaved in `plane`.
  FOVEAL_FLATTEN void blend(const char* plane, const Block& samples, int64_t first_channel,
                            const PrefetchPredictor& lookahead) const {
    alignas(64) uint32_t pixels[Run::kMaxPoints];
    for_each_batch(plane, samples.columns, first_channel, lookahead, [&](int64_t first, const auto& level) {
      const Bytes result = packed(level);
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

  struct Windows {
    float words[2 * kWords][kPoints];
  };

  /// Calls `visit(first point, level)` for each batch. `level(channel)` gives its samples.
  template <typename Visit>
  FOVEAL_INLINE void for_each_batch(const char* plane, int64_t count, int64_t first_channel,
                                    const PrefetchPredictor& lookahead, const Visit& visit) const {
    Floats fill[kChannels];
    for (int channel = 0; channel < kChannels; ++channel) fill[channel] = float(job_.fill.of(first_channel + channel));
    const bool gathers_in_hardware = kHasHardwareGather<float, kWords> && gathers_in_hardware_;
    const int64_t ahead = row_stride_ + lookahead.distance({kChannels, row_stride_});
    const int prefetch_lane = lookahead.lane<float>();
    const Batch* next = batches_;
    for (int64_t first = 0; first < count; first += kPoints) {
      const Batch& batch = *next++;
      if (batch.kind == Batch::Kind::kOffMap) {
        visit(first, [&](int channel) { return fill[channel]; });
        continue;
      }
      prefetch(plane, batch.corners[prefetch_lane] + ahead);
      Floats rows[2][kWords];
      if (batch.kind == Batch::Kind::kOnMap) {
        gathers_in_hardware ? load_rows<true>(plane, batch, rows) : load_rows<false>(plane, batch, rows);
      } else {
        const Windows exact = load_exactly(plane, batch);
        for (int i = 0; i < 2 * kWords; ++i) rows[i / kWords][i % kWords] = load<float>(exact.words[i]);
      }
      visit(first, [&](int channel) {
        Floats sum = batch.off_map * fill[channel];
        FOVEAL_UNROLL
        for (int tap = 0; tap < 4; ++tap) {
          const int byte = tap % 2 * kChannels + channel;
          sum = fmadd(batch.weights[tap], unpack_byte(rows[tap / 2][byte / 4], byte % 4), sum);
        }
        return sum;
      });
    }
  }

  template <bool kInHardware>
  FOVEAL_INLINE void load_rows(const char* plane, const Batch& batch, Floats (&rows)[2][kWords]) const {
    const char* starts[2] = {plane, plane + row_stride_};
    asm("" : "+r"(starts[1]));  // as in load_cells()
    FOVEAL_UNROLL
    for (int k = 0; k < kWords; ++k) {
      Floats pieces[2];
      gather_from_each<kInHardware, kWords>(starts, batch.corners, k, pieces);
      rows[0][k] = pieces[0], rows[1][k] = pieces[1];
    }
    unzip(rows[0]), unzip(rows[1]);
  }

  FOVEAL_INLINE void plan_with(const Interpolation options, const RunValues<float>& coordinates, int64_t count) {
    const Floats extents[2] = {float(job_.extent(0)), float(job_.extent(1))},
                 last[2] = {last_start_[0], last_start_[1]};
    const auto row_stride = int32_t(row_stride_);
    const int32_t last_corner = int32_t(strides_of(job_.input).span) - 1 + kChannels - row_stride - 4 * kWords;
    Batch* next = batches_;
    for (int64_t first = 0; first < count; first += kPoints) {
      Batch& batch = *next++;
      coordinates.upcoming.prefetch(2, first);
      batch.wraps[0] = batch.wraps[1] = 0;
      geometry::Stencil<Floats, 2, 2> stencil;
      Floats starts[2];
      for (int axis = 0; axis < 2; ++axis) {
        stencil.axes[axis] =
            interior_stencil<2, 2>(options, load<float>(coordinates.along[axis] + first), extents[axis]);
        starts[axis] = stencil.axes[axis].index[0];
      }
      const auto fits = [&](int axis) { return (starts[axis] >= Floats(0)) & (starts[axis] <= last[axis]); };
      const auto misses = [&](int axis) { return (starts[axis] < Floats(-1)) | (starts[axis] >= extents[axis]); };
      if (all_true(fits(0) & fits(1))) {
        Floats weights[4];
        stencil.weights(0, no_direction, -1, weights);
        for (int tap = 0; tap < 4; ++tap) batch.weights[tap] = weights[tap];
        batch.off_map = Floats(0);
      } else if (all_true((misses(0) | misses(1)) & (stencil.initial() == Floats(0)))) {
        batch.kind = Batch::Kind::kOffMap;
        continue;
      } else {
        const geometry::Triple<Floats> placed = plan_border(coordinates, first);
        starts[0] = placed.along[0], starts[1] = placed.along[1];
      }
      const Words<float> corners = to_words(starts[0]) * kChannels + to_words(starts[1]) * row_stride;
      std::memcpy(batch.corners, &corners, sizeof(corners));
      const bool is_at_end = movemask(bit_cast<Floats>(corners > last_corner)) != 0;
      batch.kind = is_at_end || (batch.wraps[0] | batch.wraps[1]) != 0 ? Batch::Kind::kIrregular : Batch::Kind::kOnMap;
    }
  }

  /// The slow path for a batch at the border. Returns the windows' top-left pixels. A point with a NaN coordinate gets
  /// zero weights, and so gives 0.
  __attribute__((noinline)) FOVEAL_FLATTEN geometry::Triple<Floats> plan_border(const RunValues<float>& coordinates,
                                                                                int64_t first) {
    Batch& batch = batches_[first / kPoints];
    geometry::Stencil<Floats, 2, 2> taps;
    geometry::Stencil<Floats, 2, 2, WindowAxis<float, 2>> window;
    geometry::Triple<Floats> starts{};
    Floats has[2][2];
    for (int axis = 0; axis < 2; ++axis) {
      taps.axes[axis] =
          job_.options.stencil<2, 2>(load<float>(coordinates.along[axis] + first), Floats(float(job_.extent(axis))));
      const auto& index = taps.axes[axis].index;
      auto in_order = taps.axes[axis];
      const bool wraps = job_.options.padding == geometry::Padding::kCircular;
      if (wraps) {
        batch.wraps[axis] = movemask(index[1] < index[0]);
        in_order.index[1] = select_less(index[1], index[0], index[0] + Floats(1), index[1]);
      }
      starts.along[axis] = window.axes[axis].place(in_order, wraps ? INFINITY : last_start_[axis], has[axis]);
    }
    taps.weights(0, no_direction, -1, batch.weights);
    batch.off_map = taps.out_of_bounds_weight(batch.weights, Floats(1)) & (taps.initial() == Floats(0));
    window.weights(0, no_direction, -1, batch.weights);
    for (int tap = 0; tap < 4; ++tap) batch.weights[tap] = batch.weights[tap] & has[0][tap % 2] & has[1][tap / 2];
    return starts;
  }

  static Floats no_direction(int64_t /*index*/, int /*axis*/) { return {0}; }

  __attribute__((noinline)) Windows load_exactly(const char* plane, const Batch& batch) const {
    Windows windows;
    for (int row = 0; row < 2; ++row) {
      for (int point = 0; point < kPoints; ++point) {
        float words[kWords] = {};
        const auto step = [&](int axis) { return (batch.wraps[axis] >> point & 1) != 0 ? 1 - job_.extent(axis) : 1; };
        const char* left = plane + row * step(1) * row_stride_ + batch.corners[point];
        std::memcpy(words, left, kChannels);
        std::memcpy(reinterpret_cast<char*>(words) + kChannels, left + step(0) * kChannels, kChannels);
        for (int word = 0; word < kWords; ++word)
          std::memcpy(&windows.words[row * kWords + word][point], words + word, 4);
      }
    }
    return windows;
  }

  /// Rounds `level(channel)`, which lies in [0, 255], into a byte for each channel.
  template <typename Level>
  FOVEAL_INLINE static Bytes packed(const Level& level) {
    Bytes bytes = {};
    FOVEAL_UNROLL
    for (int channel = 0; channel < kChannels; ++channel) {
      // Adding 2^23 rounds to even, and leaves the integer in the low byte. Of the other bytes, only the top one is not
      // zero.
      const auto bits = bit_cast<Bytes>(level(channel) + Floats(0x1p23F));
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
    } else if constexpr (kChannels == 3) {  // each store's spare byte is overwritten by the next
      int64_t i = 0;
#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
      for (; i + 6 <= count; i += 4) {
        const __m128i four = _mm_load_si128(reinterpret_cast<const __m128i*>(pixels + i));
        const __m128i order = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0);
        _mm_storeu_si128(reinterpret_cast<__m128i*>(to + 3 * i), _mm_shuffle_epi8(four, order));
      }
#elif defined(__aarch64__)
      for (; i + 16 <= count; i += 16) {
        const uint8x16x4_t channels = vld4q_u8(reinterpret_cast<const uint8_t*>(pixels + i));
        vst3q_u8(to + 3 * i, uint8x16x3_t{{channels.val[0], channels.val[1], channels.val[2]}});
      }
#endif
      for (; i + 1 < count; ++i) std::memcpy(to + 3 * i, pixels + i, 4);
      std::memcpy(to + 3 * i, pixels + i, 3);
    } else {
      using Pixel = std::conditional_t<kChannels == 1, uint8_t, std::conditional_t<kChannels == 2, uint16_t, uint32_t>>;
      for (int64_t i = 0; i < count; ++i) {
        const auto pixel = Pixel(pixels[i]);
        std::memcpy(to + i * kChannels, &pixel, kChannels);
      }
    }
  }

  Batch batches_[Run::kMaxPoints / kPoints];
  const PointsJob& job_;
  int64_t row_stride_;
  float last_start_[2];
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
  return is_dense && job.extent(0) >= 2 && job.extent(1) >= 2 && strides_of(map).span < INT32_MAX - 4;
}

void blend_bytes(const PointsJob& job, const Runs& runs, const CoordinateSource<float>& source, NextRun next) {
  constexpr std::array kBlenders{blend_runs<1>, blend_runs<2>, blend_runs<3>, blend_runs<4>};
  kBlenders[interleaved_channels(job.input) - 1](job, runs, source, next);
}

}  // namespace foveal::cpu::FOVEAL_ISA
