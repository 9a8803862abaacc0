// The nearest pixels under an affine map, where a pixel's cell has up to four bytes.
//
// Along a row, such positions are monotonic, even as rounded. So the ends of a *chunk* of points show whether all of
// them are on the map, or all off it, and only the chunks in between check each point. The ends of eight points also
// bound a small *patch* of a plane of bytes. If that has few rows, each is loaded whole, and a shuffle picks from it.
#include <vector>

#include "core/cpu/gathers.h"
#include "core/cpu/narrow_lanes.h"
#include "engines/points/cpu/pictures/pictures.h"
#include "engines/points/cpu/taps/packed_maps.h"
#include "engines/points/cpu/taps/windows.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

using Floats = Vec<float>;
using Triple = geometry::Triple<Floats>;
constexpr int kPoints = kLanes<float>, kChunk = 32, kPatchPoints = 8;
static_assert(kLongestAffineRun <= 32 * kChunk, "a word has a bit for each chunk");
/// With more rows than this, it is faster to load each point on its own.
constexpr int kMostPatchRows = 6;

FOVEAL_INLINE PackedWords rounded_bits(Floats position) {
  return bit_cast<PackedWords>(position + Floats(kRoundingShift));
}

/// Where the points of one run lie, for all planes. Offsets count bytes.
class Line {
 public:
  Line(const PointsJob& job, int64_t cell_bytes) : job_(job), cell_bytes_(cell_bytes) {
    const PixelStrides strides = strides_of(job.input);
    const int64_t bytes = bytes_of(job.input.element);
    for (int axis = 0; axis < 2; ++axis) strides_[axis] = uint32_t(strides.along[axis] * bytes);
    last_word_ = uint32_t((strides.span - 1) * bytes + cell_bytes - 4);
    has_patches_ = can_load_patches(job);
  }

  void follow(const float* entries) {
    matrix_ = Matrix::of(2, [&](int row, int column) { return entries[3 * row + column]; });
    constexpr float kRowsAhead = 10;
    ahead = int64_t(entries[1] * kRowsAhead) * strides_[0] + int64_t(entries[4] * kRowsAhead) * strides_[1];
    int64_t extents[2];
    for (int axis = 0; axis < 2; ++axis) {
      const float step = entries[3 * axis];
      lowest_point_[axis] = step < 0 ? kPatchPoints - 1 : 0;
      extents[axis] = int64_t(std::abs(step) * (kPatchPoints - 1) + 0.01F) + 2;  // with room for rounding
    }
    patch_rows = has_patches_ && extents[0] <= kPatchColumns && extents[1] <= kMostPatchRows ? int(extents[1]) : 0;
  }

  __attribute__((noinline)) FOVEAL_FLATTEN void place(const Run& run) {
    const int64_t columns = job_.samples.size[3], row = run.point / columns;
    const Floats left(float(run.point % columns)), top(static_cast<float>(row));
    const auto position_at = [left, top, matrix = matrix_](Floats x) {
      return matrix.times({{left + x, top, Floats(0)}});
    };
    classify(position_at, run.count);
    for (const Range part : {Range{touched.begin, inner.begin}, Range{inner.end, touched.end}})
      for_each_vector(part, 1, [&](int64_t first, Floats x) { place_checked(position_at(x), first); });
    const uint32_t across = strides_[0], down = strides_[1];
    const PackedWords bias = rounded_bits(Floats(0)) * (across + down);
    const auto set_offsets = [&](int64_t first, Floats x, Floats y) {
      const PackedWords own = rounded_bits(x) * across + rounded_bits(y) * down - bias;
      std::memcpy(offsets + first, &own, sizeof(own));
    };
    if (patch_rows == 0) {
      return for_each_vector(inner, 1, [&](int64_t first, Floats x) {
        const Triple at = position_at(x);
        set_offsets(first, at.along[0], at.along[1]);
      });
    }
    for_each_vector(inner, kPatchPoints, [&](int64_t first, Floats x) {
      const auto lowest = [&](int axis) { return position_at(x + Floats(float(lowest_point_[axis]))).along[axis]; };
      set_offsets(kCorners + first / kPatchPoints, lowest(0), lowest(1));
    });
    const auto selector = [&](int axis) { return Halves{} + uint16_t(0x0100 + 0x0202 * lowest_point_[axis]); };
    const Halves lowest[2] = {selector(0), selector(1)};
    for_each_vector(inner, 2, [&](int64_t first, Floats x) {
      const Triple even = position_at(x), odd = position_at(x + Floats(1));
      for (int axis = 0; axis < 2; ++axis) {
        const auto pixels = bit_cast<Halves>(pair_of(rounded_bits(even.along[axis]), rounded_bits(odd.along[axis])));
        in_patch[first / (2 * kPoints)][axis] = pixels - look_up_bytes(pixels, lowest[axis]);
      }
    });
  }

  const int32_t* corners() const { return offsets + kCorners; }

  static constexpr int64_t kCorners = kLongestAffineRun;  // where the patches' offsets follow those of the points
  alignas(64) int32_t offsets[kCorners + kLongestAffineRun / kPatchPoints + kPoints];
  Halves in_patch[kLongestAffineRun / (2 * kPoints)][2];                                    // a point's column and row
  PackedWords is_inside[kLongestAffineRun / kPoints], shifts[kLongestAffineRun / kPoints];  // of checked points
  Range touched, inner;  // whole chunks: those that may read the map, and those that need no check
  int patch_rows;        // 0 without patches
  int64_t ahead;         // from a point's cell to that of a point some rows below

 private:
  using Matrix = geometry::PixelMatrix<Floats, 2>;

  /// Calls `visit(first point, points)` for vectors of every `step`-th point.
  template <typename Visit>
  FOVEAL_INLINE static void for_each_vector(Range points, int step, const Visit& visit) {
    const Floats lanes = Floats::arange(0.F, 1.F) * Floats(float(step)), stride(float(step * kPoints));
    Floats x = lanes + Floats(float(points.begin));
    for (int64_t first = points.begin; first < points.end; first += step * kPoints, x = x + stride) visit(first, x);
  }

  template <typename PositionAt>
  FOVEAL_INLINE void classify(const PositionAt& position_at, int64_t count) {
    // From the last rows, a word or a patch could reach beyond the map.
    const int64_t ends[2] = {job_.extent(0), job_.extent(1) - std::max(patch_rows, cell_bytes_ < 4 ? 1 : 0)};
    uint32_t on_map = 0, off_map = 0;
    for_each_vector({0, count}, kChunk, [&](int64_t first, Floats x) {
      const Triple start = position_at(x), end = position_at(x + Floats(kChunk - 1));
      PointMask fits = TapBatch<float>::kAll, misses = 0;
      for (int axis = 0; axis < 2; ++axis) {
        const Floats low = round_to_even(lesser(start.along[axis], end.along[axis]));
        const Floats high = round_to_even(greater(start.along[axis], end.along[axis]));
        fits &= movemask((low >= Floats(0)) & (high < Floats(float(ends[axis]))));
        misses |= movemask((high < Floats(0)) | (low >= Floats(float(job_.extent(axis)))));
      }
      on_map |= fits << first / kChunk, off_map |= misses << first / kChunk;
    });
    const uint32_t all = ~0U >> (32 - divide_up(count, kChunk));
    const auto span_of = [](uint32_t chunks, int64_t otherwise) {
      return chunks == 0 ? Range{otherwise, otherwise}
                         : Range{int64_t{kChunk} * std::countr_zero(chunks), int64_t{kChunk} * std::bit_width(chunks)};
    };
    touched = span_of(job_.options.padding == geometry::Padding::kZeros ? all & ~off_map : all, 0);
    inner = span_of(all & on_map, touched.begin);
  }

  FOVEAL_INLINE void place_checked(const Triple& position, int64_t first) {
    Floats pixel[2];
    PackedWords fits = ~PackedWords{};
    for (int axis = 0; axis < 2; ++axis) {
      const Floats extent(float(job_.extent(axis)));
      pixel[axis] = job_.options.padding == geometry::Padding::kZeros ? round_to_even(position.along[axis])
                                                                      : padded_pixel(position.along[axis], extent);
      fits &= bit_cast<PackedWords>((pixel[axis] >= Floats(0)) & (pixel[axis] < extent));
    }
    const auto part = [&](int axis) {
      return PackedWords(to_words(pixel[axis] & bit_cast<Floats>(fits))) * strides_[axis];
    };
    // The map's last bytes come from its last word.
    const PackedWords own = part(0) + part(1), start = own < last_word_ ? own : PackedWords{} + last_word_;
    std::memcpy(offsets + first, &start, sizeof(start));
    is_inside[first / kPoints] = fits, shifts[first / kPoints] = (own - start) * 8;
  }

  __attribute__((noinline)) FOVEAL_FLATTEN Floats padded_pixel(Floats position, Floats extent) const {
    return interior_stencil<2, 1>(job_.options, position, extent).index[0];
  }

  Matrix matrix_;
  const PointsJob& job_;
  int64_t cell_bytes_;
  uint32_t strides_[2], last_word_;
  int lowest_point_[2];  // of a patch, along each axis
  bool has_patches_;
};

template <int kRows>
__attribute__((noinline)) FOVEAL_FLATTEN void pick_from_patches(const Line& line, const char* plane, int64_t row_stride,
                                                                int turn, uint8_t* to) {
  constexpr int kTogether = 2 * kPoints, kPatches = kTogether / kPatchPoints;
  const int64_t ahead = line.ahead, end = line.inner.end;
  for (int64_t first = line.inner.begin; first < end; first += kTogether) {
    const int32_t* corners = line.corners() + first / kPatchPoints;
    const auto& [column, row] = line.in_patch[first / kTogether];
    prefetch(plane, corners[turn % kPatches] + ahead);
    Halves picked{};
    FOVEAL_UNROLL
    for (int own = 0; own < kRows; ++own) {
      const auto cells = look_up_bytes(load_sixteens<Halves>(plane + own * row_stride, corners), column);
      picked = own == 0 ? cells : row == uint16_t(own) ? cells : picked;
    }
    const auto bytes = __builtin_convertvector(picked, CompilerVector<uint8_t, kTogether>::Type);
    std::memcpy(to + first, &bytes, sizeof(bytes));
  }
}

/// Writes whole chunks.
template <int kBytes, bool kInHardware>
__attribute__((noinline)) FOVEAL_FLATTEN void copy_plane(const Line& line, const char* plane, int64_t row_stride,
                                                         uint32_t fill, const Run& run, uint8_t* to) {
  const auto copy = [&](Range points, const auto& cells_at) {
    for (int64_t first = points.begin; first < points.end; first += kChunk) {
      PackedWords cells[kChunk / kPoints];
      FOVEAL_UNROLL
      for (int i = 0; i < kChunk; i += kPoints) cells[i / kPoints] = cells_at(first + i);
      store_low_bytes<kBytes>(bit_cast<std::array<uint32_t, kChunk>>(cells).data(), kChunk, to + first * kBytes);
    }
  };
  const int64_t ahead = line.ahead;
  const int turn = int(run.number & (kPoints - 1));
  const auto read = [&](int64_t first) {
    prefetch(plane, line.offsets[first + turn] + ahead);
    Floats words[1];
    gather_from_each<kInHardware, 1>({plane}, line.offsets + first, 0, words);
    return bit_cast<PackedWords>(words[0]);
  };
  const PackedWords fills = PackedWords{} + fill;
  for (const Range part : {Range{0, line.touched.begin}, Range{line.touched.end, run.count}})
    copy(part, [&](int64_t /*first*/) { return fills; });
  for (const Range part : {Range{line.touched.begin, line.inner.begin}, Range{line.inner.end, line.touched.end}}) {
    copy(part, [&](int64_t first) {
      return line.is_inside[first / kPoints] != 0 ? read(first) >> line.shifts[first / kPoints] : fills;
    });
  }
  if (line.patch_rows == 0) return copy(line.inner, read);
  constexpr std::array kPickers{pick_from_patches<2>, pick_from_patches<3>, pick_from_patches<4>, pick_from_patches<5>,
                                pick_from_patches<kMostPatchRows>};
  kPickers[line.patch_rows - 2](line, plane, row_stride, turn, to);
}

template <bool kInHardware>
constexpr std::array kCopiers{copy_plane<1, kInHardware>, copy_plane<2, kInHardware>, copy_plane<3, kInHardware>,
                              copy_plane<4, kInHardware>};

}  // namespace

bool can_copy_affine(const PointsJob& job) {
  if (job.rank() != 2 || !Runs::can_tile(job)) return false;
  const int64_t bytes = bytes_of(job.input.element), together = channels_of_cell(job);
  const int64_t longest = std::max({job.extent(0), job.extent(1), job.samples.size[2], job.samples.size[3]});
  return together * bytes <= 4 && job.samples.size[3] >= 2 && job.samples.stride[3] == together && longest < 1 << 22 &&
         job.extent(1) >= 2 && job.input.stride[2] * bytes >= 4 && strides_of(job.input).span * bytes < INT32_MAX - 4;
}

void copy_affine(const PointsJob& job, const Runs& runs, const CoordinateSource<float>& source, NextRun next) {
  const View& map = job.input;
  const int64_t bytes = bytes_of(map.element), together = channels_of_cell(job), cell_bytes = together * bytes;
  const auto copy =
      (uses_hardware_gather<float, 1>() ? kCopiers<kHasHardwareGather<float, 1>> : kCopiers<false>)[cell_bytes - 1];
  std::vector<char> fill = constant_pixel(job, job.fill);
  fill.resize(fill.size() + 3);  // so that a word can be read from any cell
  Line line(job, cell_bytes);
  int64_t entry = -1;
  for (Run run{}; next(run);) {
    if (run.entry != entry) line.follow(source.affine_matrix(entry = run.entry));
    line.place(run);
    for (int64_t channel = 0; channel < map.size[1]; channel += together) {
      const Block samples = runs.samples(run, {channel, channel + together});
      runs.prefetch_samples(samples);
      uint32_t word = 0;
      std::memcpy(&word, &fill[channel * bytes], sizeof(word));
      const char* plane = map.as<char>() + (run.image * map.stride[0] + channel * map.stride[1]) * bytes;
      uint8_t chunks[kLongestAffineRun * 4];
      const bool is_whole = run.count % kChunk == 0;
      copy(line, plane, map.stride[2] * bytes, word, run, is_whole ? static_cast<uint8_t*>(samples.data) : chunks);
      if (!is_whole) std::memcpy(samples.data, chunks, run.count * cell_bytes);
    }
  }
}

}  // namespace foveal::cpu::FOVEAL_ISA
