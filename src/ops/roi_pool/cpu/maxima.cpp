#include "ops/roi_pool/job.h"

#include <bit>

#include "engines/regions/cpu/read_regions.h"
#include "geometry/pixel_bins.h"
#include "ops/roi_pool/cpu/direct.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

using geometry::Span;

/// The pixels of each bin of each box.
template <typename T>
class Bins {
 public:
  explicit Bins(const RoiPoolJob& job)
      : rows_(job.samples.size[2]), columns_(job.samples.size[3]), spans_(job.rois.size[0] * (rows_ + columns_)) {
    placements.reserve(job.rois.size[0]);
    for (int64_t box = 0; box < job.rois.size[0]; ++box) {
      const auto roi = geometry::Roi<T>::at(job.rois.as<T>(), box);
      Placement& placement = placements.emplace_back(Placement{.image = roi.image()});
      if (!roi.is_finite()) continue;
      Span* spans = &spans_[box * (rows_ + columns_)];
      job.with_bins(roi, [&](const auto& axes) {
        for (int64_t bin = 0; bin < rows_; ++bin) spans[bin] = axes.y.span(job.tile.first[1] + bin);
        for (int64_t bin = 0; bin < columns_; ++bin) spans[rows_ + bin] = axes.x.span(job.tile.first[0] + bin);
      });
      const Footprint footprint{{y(box).front().begin, y(box).back().end}, {x(box).front().begin, x(box).back().end}};
      if (!footprint.empty()) placement.footprint = footprint;
      const float reads = float(footprint.rows.size() + rows_) * float(footprint.columns.size() + columns_);
      tally("samples of boxes", footprint.rows.size() + footprint.columns.size());
      placement.slab_cycles = reads + 10 * float(rows_ * columns_);
      const bool is_wide = job.level.map.stride[3] == 1 && footprint.columns.size() >= columns_ * kLanes<T>;
      placement.plane_cycles = (is_wide ? reads / 2 : 3 * reads) + 6 * float(rows_ * columns_);
    }
  }

  std::span<const Span> y(int64_t box) const { return {&spans_[box * (rows_ + columns_)], size_t(rows_)}; }
  std::span<const Span> x(int64_t box) const { return {&spans_[box * (rows_ + columns_) + rows_], size_t(columns_)}; }

  std::vector<Placement> placements;

 private:
  int64_t rows_, columns_;
  std::vector<Span> spans_;
};

template <typename T>
class Reader {
 public:
  Reader(const RoiPoolJob& job, const Bins<T>& bins) : job_(job), bins_(bins), width_(job.level.map.size[3]) {}

  void read(int64_t box, const ChannelSlice& lanes, const Slab<T>& slab) {
    const bool tracks = job_.argmax.data != nullptr;
    if (!is_finite(box) || (tracks && bytes_of(job_.argmax.element) > int64_t{sizeof(Index)})) {
      return read_one_by_one(box, lanes.channels, [&](int64_t lane, Span rows, Span columns) {
        return geometry::find_maximum<T>(
            rows, columns, width_, [&](int64_t y, int64_t x) { return slab.row(y)[x * slab.pixel_stride + lane]; });
      });
    }
    const std::span<const Span> y = bins_.y(box), x = bins_.x(box);
    Prefetcher maxima = Block::of(job_.samples, box, lanes.channels).prefetcher(std::ssize(y));
    Prefetcher places = Block::of(job_.argmax, box, lanes.channels).prefetcher(std::ssize(y));
    const auto pool_row = slab.width == kLanes<T>
                              ? (tracks ? &Reader::pool<1, true> : &Reader::pool<1, false>)
                              : (tracks ? &Reader::pool<kWideVectors, true> : &Reader::pool<kWideVectors, false>);
    list_steps(x, slab.pixel_stride);
    for_each_piece<T>({0, std::ssize(y)}, std::ssize(x), slab.width, [&](Range rows) {
      const int64_t row_size = std::ssize(x) * slab.width;
      values_.reserve(rows.size() * row_size);
      pixels_.reserve(rows.size() * row_size);
      for (int64_t row = 0; row < rows.size(); ++row) {
        maxima.step();
        if (tracks) places.step();
        (this->*pool_row)(slab, y[rows.begin + row], x, &values_[row * row_size], &pixels_[row * row_size]);
      }
      deinterleave(values_.data(), slab.width, Block::of(job_.samples, box, lanes.channels).crop(rows));
      if (tracks) store_pixels(slab.width, Block::of(job_.argmax, box, lanes.channels).crop(rows));
    });
  }

  void read(int64_t box, const ChannelSlice& lanes, const Block& planes) {
    dispatch_storage_type<T>(planes.element, [&]<typename Stored>(Stored) {
      read_one_by_one(box, lanes.channels, [&, planes](int64_t lane, Span rows, Span columns) {
        if (planes.column_stride == 1 && columns.end - columns.begin >= kLanes<T> && !rows.empty()) {
          return maximum_of_wide_bin(&planes.at<const Stored>(lane, 0, 0), planes.row_stride, rows, columns);
        }
        return geometry::find_maximum<T>(rows, columns, width_,
                                         [&](int64_t y, int64_t x) { return T(planes.at<const Stored>(lane, y, x)); });
      });
    });
  }

 private:
  /// Argmax indices are bit-cast to T, so that they use the same blends and transposes as the values.
  using Index = at::vec::int_same_size_t<T>;

  struct Step {
    int64_t offset, x;
  };

  bool is_finite(int64_t box) const { return geometry::Roi<T>::at(job_.rois.as<T>(), box).is_finite(); }

  /// Lists the columns that each bin reads, step by step. A bin that is narrower than the widest repeats its last one,
  /// which changes no maximum, so that all bins can go together and the loops' ends are predictable.
  void list_steps(std::span<const Span> bins, int64_t pixel_stride) {
    int32_t widest = 0;
    const Span* some = bins.data();  // an empty bin reads this one's pixels
    for (const Span& bin : bins) {
      if (bin.end - bin.begin > widest) widest = bin.end - bin.begin, some = &bin;
    }
    step_count_ = widest * std::ssize(bins);
    Step* next = steps_.reserve(step_count_);
    for (int32_t step = 0; step < widest; ++step) {
      for (const Span bin : bins) {
        const int32_t x = bin.empty() ? some->begin : std::min(bin.begin + step, bin.end - 1);
        *next++ = {x * pixel_stride, x};
      }
    }
  }

  /// find_maximum() for a row of bins, with a channel in each lane.
  template <int kVectors, bool kTracks>
  FOVEAL_FLATTEN void pool(const Slab<T>& slab, Span rows, std::span<const Span> bins, T* values, T* pixels) const {
    constexpr int kAccumulators = sizeof(Vec<T>) == 64 || !kTracks ? 8 : 4;  // set by the register count
    int64_t first = 0;
    const auto pool_by = [&]<int kBins>() {
      if constexpr (kBins * kVectors <= kAccumulators) {
        for (; first + kBins <= std::ssize(bins); first += kBins) {
          for (int64_t lane = 0; lane < slab.width; lane += kVectors * kLanes<T>)
            pool_together<kBins, kVectors, kTracks>(slab, rows, bins, first, lane, values, pixels);
        }
      }
    };
    [&]<int... kBins>(std::integer_sequence<int, kBins...>) {
      (pool_by.template operator()<kBins>(), ...);
    }(std::integer_sequence<int, 7, 3, 2, 1>());
  }

  template <int kBins, int kVectors, bool kTracks>
  FOVEAL_INLINE void pool_together(const Slab<T>& slab, Span rows, std::span<const Span> bins, int64_t first,
                                   int64_t lane, T* values, T* pixels) const {
    constexpr int kCount = kBins * kVectors;
    const Vec<T> none(std::bit_cast<T>(Index{-1}));
    Vec<T> best[kCount], chosen[kCount];
    FOVEAL_UNROLL
    for (int i = 0; i < kCount; ++i) best[i] = Vec<T>(geometry::kMaxPoolInit), chosen[i] = none;
    for (int64_t y = rows.begin; y < rows.end && step_count_ > 0; ++y) {
      const T* row = slab.row(y) + lane;
      for (int64_t next = first; next < step_count_; next += std::ssize(bins)) {
        FOVEAL_UNROLL
        for (int i = 0; i < kCount; ++i) {
          const Step& step = steps_[next + i / kVectors];
          const Vec<T> value = load<T>(row + step.offset + i % kVectors * kLanes<T>);
          if constexpr (kTracks)
            chosen[i] = select_less(best[i], value, Vec<T>(std::bit_cast<T>(Index(y * width_ + step.x))), chosen[i]);
          best[i] = max_unless_nan(best[i], value);
        }
      }
    }
    const int64_t width = slab.width;
    FOVEAL_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const int64_t bin = first + i / kVectors, place = bin * width + lane + i % kVectors * kLanes<T>;
      if (rows.empty() || bins[bin].empty()) [[unlikely]]
        best[i] = Vec<T>(0), chosen[i] = none;
      store(values + place, best[i]);
      if constexpr (kTracks) store(pixels + place, chosen[i]);
    }
  }

  /// find_maximum() vectorised along x. It finds the first row that holds the maximum, then scans that for the argmax.
  template <typename Stored>
  geometry::Maximum<T> maximum_of_wide_bin(const Stored* plane, int64_t row_stride, Span rows, Span columns) const {
    T best = geometry::kMaxPoolInit;
    int32_t best_row = rows.begin;
    for (int32_t y = rows.begin; y < rows.end; ++y) {
      const Stored* row = plane + y * row_stride;
      Vec<T> highest = max_unless_nan(Vec<T>(best), load<T>(row + columns.end - kLanes<T>));
      for (int32_t x = columns.begin; x + kLanes<T> < columns.end; x += kLanes<T>)
        highest = max_unless_nan(highest, load<T>(row + x));
      if (!any_greater(highest, Vec<T>(best))) continue;
      best = at::vec::vec_reduce_all<T>([](Vec<T> a, Vec<T> b) { return greater(a, b); }, highest);
      best_row = y;
    }
    return geometry::find_maximum<T>({best_row, best_row + 1}, columns, width_,
                                     [&](int64_t y, int64_t x) { return T(plane[y * row_stride + x]); });
  }

  void store_pixels(int64_t width, Block argmax) const {
    if (bytes_of(argmax.element) == sizeof(T)) {
      argmax.element = kElementOf<T>;
      return deinterleave(pixels_.data(), width, argmax);
    }
    for (int64_t lane = 0; lane < argmax.lanes; ++lane) {
      for (int64_t bin = 0; bin < argmax.rows * argmax.columns; ++bin) {
        argmax.at<int32_t>(lane, bin / argmax.columns, bin % argmax.columns) =
            int32_t(std::bit_cast<Index>(pixels_[bin * width + lane]));
      }
    }
  }

  template <typename FindMaximum>
  void read_one_by_one(int64_t box, Range channels, const FindMaximum& find_maximum) const {
    const Block samples = Block::of(job_.samples, box, channels), argmax = Block::of(job_.argmax, box, channels);
    const std::span<const Span> y = bins_.y(box), x = bins_.x(box);
    const bool has_values = is_finite(box);
    dispatch_storage_type<T>(samples.element, [&]<typename Stored>(Stored) {
      for (int64_t lane = 0; lane < samples.lanes; ++lane) {
        for (int64_t i = 0; i < samples.rows; ++i) {
          for (int64_t j = 0; j < samples.columns; ++j) {
            const auto best = find_maximum(lane, y[i], x[j]);
            samples.at<Stored>(lane, i, j) = Stored(has_values ? best.value : T(NAN));
            if (argmax.element == Element::kInt32) argmax.at<int32_t>(lane, i, j) = int32_t(best.pixel);
            if (argmax.element == Element::kInt64) argmax.at<int64_t>(lane, i, j) = best.pixel;
          }
        }
      }
    });
  }

  const RoiPoolJob& job_;
  const Bins<T>& bins_;
  int64_t width_;
  Buffer<T> values_, pixels_;
  Buffer<Step> steps_;  // [step][bin]
  int64_t step_count_ = 0;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const RoiPoolJob& job) {
  dispatch_compute_type(job.samples.element, [&]<typename T>(T) {
    if (try_pooling_directly<T>(job)) return;
    const Bins<T> bins(job);
    read_regions<T>({&job.level, 1}, /*groups=*/1, job.samples.size[2] * job.samples.size[3], bins.placements,
                    [&] { return Reader<T>(job, bins); });
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
