// The kernels behind across_points.h. They are the slowest to compile, so float and double each have a source file.
#pragma once

#include "engines/points/cpu/across_points/across_points.h"
#include "engines/points/cpu/across_points/interior_reads.h"
#include "engines/points/cpu/across_points/interior_scatter.h"
#include "engines/points/cpu/across_points/seam.h"
#include "engines/points/cpu/across_points/thin_maps.h"
#include "engines/points/cpu/across_points/window_terms.h"
#include "engines/points/cpu/taps/packed_maps.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// load_cells() for any element type and any strides. `to_column` is null for dense rows.
template <typename T, int kRows, int kWidth>
__attribute__((noinline)) FOVEAL_FLATTEN void load_any_cells(const char* plane, Element element, const int64_t* to_row,
                                                             const int64_t* to_column, const int64_t* corners,
                                                             Vec<T> (&cells)[kRows][kWidth]) {
  dispatch_pixel_type<T>(element, [&]<typename Stored>(Stored) {
    _Pragma("GCC unroll 1") for (int row = 0; row < kRows; ++row) {
      Vec<T> dense[1][kWidth];
      if (to_column == nullptr) load_cells<Stored>(plane, to_row + row, corners, dense);
      for (int k = 0; k < kWidth; ++k) {
        cells[row][k] = to_column == nullptr
                            ? dense[0][k]
                            : gather_pieces<T, 1, Stored>(plane + to_row[row] + to_column[k], corners, 0);
      }
    }
  });
}

/// Loads the rows of windows in a thin map, as [row][column * channels + channel].
template <typename T, int kRows, int kWidth>
__attribute__((noinline)) FOVEAL_FLATTEN void load_thin_rows(const char* pixels, int64_t channels,
                                                             const int64_t* to_row, const int64_t* corners,
                                                             Vec<T> (&rows)[kRows][kWidth * kThinChannels]) {
  constexpr int kAtOnce = std::min(kRows, 2);
  _Pragma("GCC unroll 1") for (int first = 0; first < kRows; first += kAtOnce) {
    _Pragma("GCC unroll 1") for (int64_t piece = 0; piece < channels; ++piece) {
      Vec<T> cells[kAtOnce][kWidth];
      load_cells<T>(pixels + piece * kWidth * sizeof(T), to_row + first, corners, cells);
      for (int i = 0; i < kAtOnce * kWidth; ++i)
        rows[first + i / kWidth][piece * kWidth + i % kWidth] = cells[i / kWidth][i % kWidth];
    }
  }
}

template <typename T, int kRank, int kWidth>
class Kernels final : public AcrossPoints<T> {
 public:
  Kernels(const PointsJob& job, const Runs& runs, const CoordinateSource<T>& source)
      : points_(job, source),
        job_(job),
        runs_(runs),
        channels_(job.samples.size[1]),
        layout_(job, strides_of(job.input), job.input.element),
        band_layout_(job, dense_strides(job.input, Band::step<T>(job.input_gradient)), kElementOf<T>),
        is_thin_(is_thin(job.input, layout_)),
        has_interior_batches_(fits_interior()) {
    for (int axis = 0; axis < kRank; ++axis) {
      last_start_[axis] = geometry::largest_not_above<T>(double(std::max<int64_t>(job.extent(axis) - kWidth, 0)));
    }
  }

  FOVEAL_FLATTEN void gather(const Run& run) override {
    const Samples samples = samples_of(run);
    const Planes planes = start(run);
    const auto gather_masked = [&](int64_t first) { gather(planes, samples, first); };
    for_each_masked_batch(run, samples.planes(0), /*scatters=*/false, gather_masked);
    if constexpr (kHasVectorRegisters) {
      if (has_interior_batches_) interior_reads_.gather(planes, samples.planes(channels_), gather_masked);
    }
    points_.add_fill(samples.block(channels_), {0, channels_});
    if (samples.data == buffer_.data()) move_samples(run, /*to_buffer=*/false);
  }

  FOVEAL_FLATTEN void backward(const Run& run, bool contracts, const Band* band) override {
    const Samples samples = samples_of(run);
    const Planes planes = start(run);
    const bool reads_samples = kWidth > 1 || band != nullptr || job_.fill.count > 0;
    if (reads_samples && samples.data == buffer_.data()) move_samples(run, /*to_buffer=*/true);
    for_each_masked_batch(run, samples.planes(reads_samples ? channels_ : 0), band != nullptr, [&](int64_t first) {
      plan(first, band != nullptr);
      if (contracts) contract(planes, samples, first);
      if (band != nullptr) scatter(*band, samples, first);
    });
    if constexpr (kHasVectorRegisters) {
      if (has_interior_batches_ && contracts) interior_reads_.contract(planes, samples.planes(channels_));
      if (has_interior_batches_ && band != nullptr)
        interior_scatter_.scatter(planes_of(*band), samples.planes(channels_), bytes_of_band(*band), band->holds_run);
    }
    if (contracts) points_.emit_gradient(samples.block(channels_), {0, channels_});
  }

 private:
  using Batch = WindowBatch<T, kRank, kWidth>;
  using Weights = typename Batch::Stencil::Weights;
  using Layout = WindowLayout<T, kRank, kWidth>;
  using Interior = InteriorPlan<T, kRank, kWidth>;
  static constexpr int kRows = Layout::kRows;

  bool is_thin(const View& map, const Layout& layout) const {
    return channels_ <= kThinChannels && PackedMaps<T>::is_packed(map) &&
           layout.strides[0] == channels_ * int64_t{sizeof(T)} && job_.extent(0) >= kWidth;
  }

  /// This follows from the whole job, so that no sum depends on how threads share its passes. A scatter alone does not
  /// read the input, which may then be a placeholder without memory.
  bool fits_interior() const {
    for (int axis = 0; axis < kRank; ++axis) {
      if (job_.extent(axis) < kWidth) return false;
    }
    const bool reads = !job_.is_backward || job_.contracts, scatters = job_.input_gradient.data != nullptr;
    return (!reads || (job_.input.element == kElementOf<T> && Interior::takes(layout_, is_thin_))) &&
           (!scatters || Interior::takes(band_layout_, is_thin(job_.input_gradient, band_layout_))) &&
           takes_route(Route::kInterior, /*is_preferred=*/true);
  }

  /// Returns the run's image.
  FOVEAL_INLINE Planes start(const Run& run) {
    points_.start(run);
    const View& map = job_.input;
    return {static_cast<char*>(map.address(run.image * map.stride[0])), map.stride[1] * bytes_of(map.element),
            channels_, layout_.ahead(points_.lookahead())};
  }

  FOVEAL_INLINE Planes planes_of(const Band& band) const {
    return {static_cast<char*>(band.sums.data), band.sums.lane_stride * int64_t{sizeof(T)}, channels_,
            band_layout_.ahead(points_.lookahead())};
  }

  FOVEAL_INLINE Range bytes_of_band(const Band& band) const {
    return {band.pixels.begin * band_layout_.strides[0], band.pixels.end * band_layout_.strides[0]};
  }

  struct Samples {
    /// Also prefetches the next run's samples.
    FOVEAL_INLINE T* at(int64_t channel, int64_t point) const {
      prefetch(data, channel * stride + point + ahead);
      return data + channel * stride + point;
    }

    FOVEAL_INLINE Vec<T> read(int64_t channel, int64_t point) const {
      return load<T>(at(channel, point), count - point);
    }

    Block block(int64_t channels) const { return {data, kElementOf<T>, channels, 1, count, stride, 0, 1}; }
    Planes planes(int64_t channels) const {
      return {reinterpret_cast<char*>(data), stride * int64_t{sizeof(T)}, channels, ahead * int64_t{sizeof(T)}};
    }

    T* data;
    int64_t stride, count, ahead;
  };

  /// The run's samples: in place if their type and strides allow it, and otherwise staged in the buffer.
  FOVEAL_INLINE Samples samples_of(const Run& run) {
    const Block block = runs_.samples(run, {0, channels_});
    if (block.element == kElementOf<T> && (block.column_stride == 1 || run.count == 1)) {
      return {static_cast<T*>(block.data), block.lane_stride, run.count, runs_.prefetch_distance()};
    }
    return {buffer_.reserve(channels_ * runs_.length()), runs_.length(), run.count, 0};
  }

  void move_samples(const Run& run, bool to_buffer) const {
    const Block block = runs_.samples(run, {0, channels_});
    to_buffer ? copy_to_planes(block, buffer_.data(), runs_.length())
              : copy_from_planes(buffer_.data(), runs_.length(), block);
  }

  /// Hands the interior batches to `interior_`. Calls `visit(first point)` for each of the others.
  template <typename Visit>
  FOVEAL_INLINE void for_each_masked_batch(const Run& run, const Planes& gradient, bool scatters, const Visit& visit) {
    typename Interior::BatchBits is_interior;
    if constexpr (kHasVectorRegisters) {
      if (has_interior_batches_) is_interior = interior_.plan(last_start_, gradient, scatters);
    }
    if (int64_t(is_interior.count()) * kLanes<T> >= run.count) return;
    for (int64_t first = 0; first < run.count; first += kLanes<T>) {
      if (!is_interior[first / kLanes<T>]) visit(first);
    }
  }

  __attribute__((noinline)) FOVEAL_FLATTEN void plan(int64_t first, bool scatters) {
    geometry::Stencil<Vec<T>, kRank, kWidth> taps;
    FOVEAL_UNROLL
    for (int axis = 0; axis < kRank; ++axis) taps.axes[axis] = points_.stencil(axis, first);
    is_at_seam_ = false;
    if (kWidth > 1 && job_.options.padding == geometry::Padding::kCircular) {
      auto renumbered = taps;  // a copy, so that the other modes keep theirs in registers
      is_at_seam_ = seam_.take(renumbered);
      taps = renumbered;
    }
    Vec<T> starts[kRank], has[kRank][kWidth];
    FOVEAL_UNROLL
    for (int axis = 0; axis < kRank; ++axis)
      starts[axis] = batch_.stencil.axes[axis].place(taps.axes[axis], last_start_[axis], has[axis]);
    FOVEAL_UNROLL
    for (int k = 0; k < kWidth; ++k) batch_.has_column[k] = has[0][k];
    FOVEAL_UNROLL
    for (int row = 0; row < kRows; ++row) {
      batch_.has_row[row] = kRank == 2 ? has[1][row % kWidth] : has[1][row % kWidth] & has[kRank - 1][row / kWidth];
    }
    layout_.find_corners(starts, batch_.corners);
    if (scatters) band_layout_.find_corners(starts, batch_.band_corners);
  }

  /// Calls `visit(channel, for_each_tap)`. `for_each_tap(f)` calls `f(tap, pixels)`, with zeros in masked lanes.
  template <typename Visit>
  FOVEAL_INLINE void for_each_channel(const Planes& planes, const Visit& visit) {
    const Batch& batch = batch_;
    constexpr int kRowsAtOnce = std::min(kRows, 4);
    using Cells = Vec<T>[kRowsAtOnce][kWidth];
    const auto walk = [&](const auto& load) {
      const int64_t below = batch.corners[points_.lookahead().template lane<T>()] + planes.ahead;
      for (int64_t channel = 0; channel < planes.channels; ++channel) {
        const char* plane = planes.at(channel);
        prefetch(plane, below);
        visit(channel, [&](const auto& visit_tap) {
          _Pragma("GCC unroll 1") for (int first = 0; first < kRows; first += kRowsAtOnce) {
            Cells cells;
            load(plane, channel, first, cells);
            FOVEAL_UNROLL
            for (int tap = 0; tap < kRowsAtOnce * kWidth; ++tap) {
              const int row = tap / kWidth, k = tap % kWidth;
              visit_tap(first * kWidth + tap, batch.masked(cells[row][k], first + row, k));
            }
          }
        });
      }
    };
    const auto load_dense = [&](const char* plane, int64_t /*channel*/, int first_row, Cells& cells) {
      load_cells<T>(plane, layout_.to_row + first_row, batch.corners, cells);
    };
    const Element element = job_.input.element;
    if (kHasVectorRegisters && element == kElementOf<T> && layout_.has_dense_rows && !is_at_seam_)
      return walk(load_dense);
    if (is_thin_ && !is_at_seam_)
      load_thin_rows<T, kRows, kWidth>(planes.data, channels_, layout_.to_row, batch.corners, thin_rows_);
    walk([&](const char* plane, int64_t channel, int first_row, Cells& cells) {
      if (is_at_seam_) return load_across_seam(plane, first_row * kWidth, kRowsAtOnce * kWidth, cells[0]);
      if (is_thin_) {
        FOVEAL_UNROLL
        for (int i = 0; i < kRowsAtOnce * kWidth; ++i) {
          cells[i / kWidth][i % kWidth] = thin_rows_[first_row + i / kWidth][i % kWidth * channels_ + channel];
        }
        return;
      }
      const int64_t* to_column = layout_.has_dense_rows ? nullptr : layout_.to_column;
      load_any_cells<T>(plane, element, layout_.to_row + first_row, to_column, batch.corners, cells);
    });
  }

  __attribute__((noinline)) void load_across_seam(const char* plane, int first_tap, int count, Vec<T>* cells) const {
    for (int i = 0; i < count; ++i) {
      int64_t offsets[kLanes<T>];
      seam_.find_offsets(layout_, first_tap + i, offsets);
      Vec<T> cell[1][1];
      load_any_cells<T>(plane, job_.input.element, layout_.to_row, nullptr, offsets, cell);
      cells[i] = cell[0][0];
    }
  }

  __attribute__((noinline)) FOVEAL_FLATTEN void gather(const Planes planes, const Samples samples, int64_t first) {
    plan(first, /*scatters=*/false);
    Weights weights;
    points_.weigh(batch_.stencil, first, -1, weights);
    const Vec<T> initial = batch_.stencil.initial();
    for_each_channel(planes, [&](int64_t channel, const auto& for_each_tap) {
      Vec<T> sums[kWidth];
      for (int k = 0; k < kWidth; ++k) sums[k] = k == 0 ? initial : Vec<T>(0);
      for_each_tap([&](int tap, Vec<T> pixel) { sums[tap % kWidth] = fmadd(weights[tap], pixel, sums[tap % kWidth]); });
      for (int k = 1; k < kWidth; ++k) sums[0] = sums[0] + sums[k];
      store(samples.at(channel, first), sums[0], samples.count - first);
    });
  }

  FOVEAL_INLINE void contract(const Planes& planes, const Samples& samples, int64_t first) {
    Weights products;
    for (Vec<T>& product : products) product = Vec<T>(0);
    if constexpr (kWidth > 1) {  // the nearest pixel's derivative is zero
      for_each_channel(planes, [&](int64_t channel, const auto& for_each_tap) {
        const Vec<T> sample = samples.read(channel, first);
        for_each_tap([&](int tap, Vec<T> pixel) { products[tap] = fmadd(sample, pixel, products[tap]); });
      });
    }
    points_.find_gradient(batch_.stencil, first, products);
  }

  __attribute__((noinline)) FOVEAL_FLATTEN void scatter(const Band& band, const Samples& samples, int64_t first) {
    const Batch& batch = batch_;
    if (is_at_seam_) return scatter_across_seam(band, samples, first);
    const int64_t origin = bytes_of_band(band).begin, size = bytes_of_band(band).size();
    const Vec<T> exists = Vec<T>::arange(T(0), T(1)) < Vec<T>(T(samples.count - first));
    Vec<T> has_row[kRows], has_any(0);
    _Pragma("GCC unroll 4") for (int row = 0; row < kRows; ++row) {
      // A lane whose row is outside the band is masked, and redirected to the band's first pixels.
      const int64_t shift = band_layout_.to_row[row] - origin;
      alignas(64) T is_inside[kLanes<T>];
      FOVEAL_VECTORIZE
      for (int i = 0; i < kLanes<T>; ++i) {
        const int64_t offset = batch.band_corners[i] + shift;
        const bool is_kept = uint64_t(offset) < uint64_t(size);
        terms_.offsets[row][i] = is_kept ? offset : 0;
        is_inside[i] = T(int32_t(is_kept));
      }
      has_row[row] = batch.has_row[row] & exists & (Vec<T>(0) < load<T>(is_inside));
      has_any = has_any | has_row[row];
    }
    if (!any_greater(has_any & Vec<T>(1), Vec<T>(0))) return;

    // Writes weight * gradient to `terms_`, a few channels at a time, and adds those.
    Weights weights;
    points_.weigh(batch.stencil, first, -1, weights);
    const Planes sums = planes_of(band);
    const int64_t below = batch.band_corners[points_.lookahead().template lane<T>()] + sums.ahead - origin;
    for (int64_t begin = 0; begin < channels_; begin += terms_.kChannels) {
      const int64_t channels = std::min<int64_t>(channels_ - begin, terms_.kChannels);
      for (int64_t channel = 0; channel < channels; ++channel) {
        const Vec<T> sample = samples.read(begin + channel, first);
        prefetch(sums.at(begin + channel), below);
        _Pragma("GCC unroll 4") for (int row = 0; row < kRows; ++row) {
          Vec<T> columns[kWidth];
          FOVEAL_UNROLL
          for (int k = 0; k < kWidth; ++k)
            columns[k] = (weights[row * kWidth + k] * sample) & (has_row[row] & batch.has_column[k]);
          zip(columns);
          FOVEAL_UNROLL
          for (int k = 0; k < kWidth; ++k) store(terms_.values[channel][row] + k * kLanes<T>, columns[k]);
        }
      }
      terms_.add(sums.at(begin), channels, sums.stride, band_layout_.has_dense_rows ? nullptr : band_layout_.to_column);
    }
  }

  __attribute__((noinline)) void scatter_across_seam(const Band& band, const Samples& samples, int64_t first) {
    Weights weights;
    points_.weigh(batch_.stencil, first, -1, weights);
    for (int tap = 0; tap < kRows * kWidth; ++tap) {
      int64_t offsets[kLanes<T>];
      seam_.find_offsets(band_layout_, tap, offsets);
      T own[kLanes<T>];
      store(own, weights[tap]);
      const PointMask points = movemask(batch_.has_row[tap / kWidth] & batch_.has_column[tap % kWidth]);
      for_each_point(points & TapBatch<T>::first_points(samples.count - first), [&](int point) {
        const int64_t offset = offsets[point] - bytes_of_band(band).begin;
        if (uint64_t(offset) >= uint64_t(bytes_of_band(band).size())) return;
        T* pixel = static_cast<T*>(band.sums.data) + offset / int64_t{sizeof(T)};
        for (int64_t channel = 0; channel < channels_; ++channel)
          pixel[channel * band.sums.lane_stride] += own[point] * *samples.at(channel, first + point);
      });
    }
  }

  Batch batch_;
  SeamTaps<T, kRank, kWidth> seam_;
  Vec<T> thin_rows_[kRows][kWidth * kThinChannels];
  WindowTerms<T, kRows, kWidth> terms_;
  RunPoints<T, kRank, kWidth> points_;
  const PointsJob& job_;
  const Runs& runs_;
  int64_t channels_;
  Layout layout_, band_layout_;
  Interior interior_{job_, points_, layout_, band_layout_};
  InteriorReads<T, kRank, kWidth> interior_reads_{interior_};
  InteriorScatter<T, kRank, kWidth> interior_scatter_{interior_};
  bool is_thin_, has_interior_batches_;
  bool is_at_seam_ = false;  // whether `batch_` is
  Buffer<T> buffer_;         // [channel][point]
  T last_start_[kRank];
};

}  // namespace

template <typename T>
void AcrossPoints<T>::with_kernels(const PointsJob& job, const Runs& runs, const CoordinateSource<T>& source,
                                   c10::function_ref<void(AcrossPoints&)> use) {
  job.with_stencil_shape([&]<int kRank, int kWidth>() __attribute__((noinline)) {
    Kernels<T, kRank, kWidth> kernels(job, runs, source);
    use(kernels);
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
