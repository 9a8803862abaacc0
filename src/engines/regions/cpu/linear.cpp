// CPU kernels for the RoI operators that are linear in the features. Their taps are separable in y and x.

#include "engines/regions/cpu/bin_results.h"
#include "engines/regions/cpu/direct.h"
#include "engines/regions/cpu/plane_taps.h"
#include "engines/regions/cpu/read_regions.h"
#include "engines/regions/cpu/slab_taps.h"
#include "engines/regions/cpu/tap_plan.h"
#include "engines/regions/cpu/write_regions.h"
#include "engines/regions/job.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// The bins of one box that a channel slice contributes to: all of them, or one if position-sensitive. Lambdas capture
/// its members by init-capture, because Clang 16 cannot capture a structured binding under OpenMP.
template <typename T>
struct BoxBins {
  BoxTaps<T> taps;
  Block samples;
};

/// The taps, footprint and cost of each box. They are computed once, and shared by all threads.
template <typename T>
struct PlacedBoxes {
  explicit PlacedBoxes(const LinearRegionJob& job)
      : job(job),
        boxes(job.boxes<T>()),
        terms(boxes.terms()),
        placements(job.rois.size[0]),
        taps(
            job.samples, job.levels[0].map.stored_bytes(),
            [this](int64_t box, TapTable<T>& table) { append_taps(this->job, boxes, box, table, pads_taps()); },
            [this](int64_t box, const BoxTaps<T>& box_taps) { place(box, box_taps); }) {}

  /// Whether to pad all bins to the same tap count. A scatter would stall on the duplicated pixel's store-to-load
  /// dependency, and a single bin has no loop to speed up.
  bool pads_taps() const { return job.pass != Pass::kScatter && job.groups() == 1; }

  void place(int64_t box, BoxTaps<T> box_taps) {
    Placement& placement = placements[box];
    placement = {std::max(boxes.level_of(box), 0), boxes.boxes.roi(box).image(), box_taps.footprint()};
    if (pads_taps()) placement.uniform_tap_count = box_taps.find_uniform_tap_count();
    if (job.groups() > 1) box_taps = box_taps.only_bin(box_taps.rows / 2, box_taps.columns / 2);
    const float products = float(box_taps.y().all().size()) * float(box_taps.x().all().size());
    const int64_t column_stride = job.pass == Pass::kScatter ? 1 : job.levels[placement.level].map.stride[3];
    placement.slab_cycles = products + 6 * float(box_taps.rows * box_taps.columns);
    placement.plane_cycles = PlaneTaps<T>::cycles(box_taps, box_taps.footprint(), column_stride);
    const float of_gather = sizeof(Vec<T>) == 32 ? tuning::kSlownessOfAvx2PlaneGather : 1;
    placement.plane_cycles *= job.pass == Pass::kScatter ? tuning::kSlownessOfPlaneScatter : of_gather;
  }

  FOVEAL_INLINE BoxBins<T> bins_of(int64_t box, const ChannelSlice& lanes, TapTable<T>& scratch) const {
    BoxTaps<T> all = taps.taps(box, scratch);
    all.uniform_tap_count = placements[box].uniform_tap_count;
    const Block samples = Block::of(job.samples, box, lanes.channels);
    if (job.groups() == 1) return {all, samples};
    const int64_t row = lanes.group / all.columns, column = lanes.group - row * all.columns;
    void* bin = samples.address(row * samples.row_stride + column * samples.column_stride);
    // Setting the row stride to the lane stride lets for_each_lines() vectorise across the channels.
    return {all.only_bin(row, column),
            {bin, samples.element, samples.lanes, 1, 1, samples.lane_stride, samples.lane_stride, 1}};
  }

  const LinearRegionJob& job;
  LinearBoxes<T> boxes;
  int terms;
  std::vector<Placement> placements;
  TapPlan<T> taps;
};

/// The per-thread kernel for the gather and the contraction.
template <typename T>
class Reader {
 public:
  Reader(const PlacedBoxes<T>& placed, BoxProducts<T>* products)
      : placed_(placed), results_(placed.job, placed.terms, products) {}

  void read(int64_t box, const ChannelSlice& lanes, const Slab<T>& slab) {
    if (placed_.job.groups() > 1 && results_.gathers_one_term()) return read_one_bin(box, lanes, slab);
    const auto [taps, samples] = placed_.bins_of(box, lanes, scratch_);
    Prefetcher results = results_.streams() ? Prefetcher() : samples.prefetcher(taps.rows);
    for_each_piece<T>({0, taps.rows}, taps.columns, slab.width, [&, &taps = taps, &samples = samples](Range rows) {
      emit(box, lanes, samples.crop(rows), slab.width, [&](int term, bool adds, T* bins) {
        for (int64_t row = rows.begin; row < rows.end; ++row, bins += taps.columns * slab.width) {
          results.step();
          results_.stream_some(rows.end - row);
          gather_bin_row(slab, taps.y(term)[row], taps.x(term), adds, bins);
        }
      });
    });
  }

  void read(int64_t box, const ChannelSlice& lanes, const Block& planes) {
    const auto [taps, samples] = placed_.bins_of(box, lanes, scratch_);
    plane_taps_.start_box(taps, planes.column_stride);
    for_each_lines<T>(samples, {0, taps.rows}, [&, &taps = taps](const Lines& lines) {
      emit(box, lanes, lines.samples, kLanes<T>, [&](int term, bool adds, T* bins) {
        plane_taps_.gather(planes, lines, taps.y(term), taps.x(term), adds, bins);
      });
    });
  }

 private:
  /// A fast path for the position-sensitive gather, where the general path's overhead would dominate the work per box.
  FOVEAL_INLINE void read_one_bin(int64_t box, const ChannelSlice& lanes, const Slab<T>& slab) {
    const auto [taps, samples] = placed_.bins_of(box, lanes, scratch_);
    const bool has_taps = !placed_.placements[box].footprint.empty();
    Vec<T> sum(has_taps ? 0 : placed_.boxes.initial(box));
    const std::span<const Tap<T>> columns = taps.x()[0];
    for (const Tap<T>& y : has_taps ? taps.y()[0] : std::span<const Tap<T>>()) {
      const T* row = slab.row(y.index);
      Vec<T> line(0);
      for (const Tap<T>& x : columns) line = fmadd(Vec<T>(x.weight), load<T>(row + x.index * kLanes<T>), line);
      sum = fmadd(Vec<T>(y.weight), line, sum);
    }
    T values[kLanes<T>];
    store(values, sum);
    dispatch_pixel_type<T>(samples.element, [&, &samples = samples]<typename Stored>(Stored) {
      for (int64_t lane = 0; lane < samples.lanes; ++lane)
        samples.template at<Stored>(lane, 0, 0) = stored_as<Stored>(values[lane]);
    });
  }

  template <typename Compute>
  FOVEAL_INLINE void emit(int64_t box, const ChannelSlice& lanes, const Block& samples, int64_t width,
                          const Compute& compute) {
    if (placed_.placements[box].footprint.empty())
      return results_.emit_initial(samples, width, placed_.boxes.initial(box));
    results_.emit(box, lanes, samples, width, compute);
  }

  const PlacedBoxes<T>& placed_;
  BinResults<T> results_;
  TapTable<T> scratch_;
  PlaneTaps<T> plane_taps_;
};

/// Scatters the output gradient into an accumulator. Terms are the outer loop, so the summation order does not depend
/// on the split into bands.
template <typename T>
class Writer {
 public:
  explicit Writer(const PlacedBoxes<T>& placed) : placed_(placed) {}

  /// Prefetches an upcoming box's output gradient, which the hardware prefetcher cannot predict. If position-sensitive,
  /// each lane of the one bin is in a different cache line.
  FOVEAL_INLINE void prepare(int64_t box, const ChannelSlice& lanes) {
    const View& samples = placed_.job.samples;
    if (placed_.job.groups() == 1) {
      prefetcher_.finish();
      prefetcher_ = Block::of(samples, box, lanes.channels).prefetcher(/*steps=*/samples.size[2]);
      return;
    }
    for (int64_t channel = lanes.channels.begin; channel < lanes.channels.end; ++channel) {
      const int64_t offset = box * samples.stride[0] + channel * samples.stride[1] + lanes.group * samples.stride[3];
      prefetch(static_cast<const char*>(samples.data), offset * bytes_of(samples.element));
    }
  }

  void write(int64_t box, const ChannelSlice& lanes, const Accumulator<T>& accumulator) {
    if (placed_.job.groups() > 1 && placed_.terms == 1 && accumulator.is_interleaved())
      return write_one_bin(box, lanes, accumulator);
    const auto [taps, samples] = placed_.bins_of(box, lanes, scratch_);
    const Range rows = taps.y().bins_within(accumulator.band());
    if (!accumulator.is_interleaved()) plane_taps_.start_box(taps, /*column_stride=*/1);
    for (int term = 0; term < placed_.terms; ++term) {
      if (accumulator.is_interleaved()) {
        write_slab(samples, rows, taps.y(term), taps.x(term), accumulator);
        continue;
      }
      for_each_lines<T>(samples, rows, [&, &taps = taps](const Lines& lines) {
        interleave(lines.samples, bins_.reserve(taps.columns * kLanes<T>), kLanes<T>);
        plane_taps_.scatter(accumulator, lines, taps.y(term), taps.x(term), bins_.data());
      });
    }
  }

 private:
  /// The transpose of read_one_bin().
  FOVEAL_INLINE void write_one_bin(int64_t box, const ChannelSlice& lanes, const Accumulator<T>& accumulator) {
    const auto [taps, samples] = placed_.bins_of(box, lanes, scratch_);
    T values[kLanes<T>] = {};
    dispatch_storage_type<T>(samples.element, [&, &samples = samples]<typename Stored>(Stored) {
      for (int64_t lane = 0; lane < samples.lanes; ++lane) values[lane] = T(samples.template at<Stored>(lane, 0, 0));
    });
    const Slab<T> slab = accumulator.layer();
    const std::span<const Tap<T>> columns = taps.x()[0];
    for (const Tap<T> y : taps.y().within(0, accumulator.band())) {
      T* row = slab.row(y.index);
      const Vec<T> line = Vec<T>(y.weight) * load<T>(values);
      for (const Tap<T> x : columns) {
        T* pixel = row + x.index * kLanes<T>;
        store(pixel, fmadd(Vec<T>(x.weight), line, load<T>(pixel)));
      }
    }
  }

  void write_slab(const Block& samples, Range rows, const AxisTaps<T>& y, const AxisTaps<T>& x,
                  const Accumulator<T>& accumulator) {
    const Slab<T> slab = accumulator.layer();
    for_each_piece<T>(rows, x.bins, slab.width, [&](Range piece) {
      T* bins = bins_.reserve(piece.size() * x.bins * slab.width);
      interleave(samples.crop(piece), bins, slab.width);
      for (int64_t row = piece.begin; row < piece.end; ++row, bins += x.bins * slab.width) {
        prefetcher_.step();
        scatter_bin_row(slab, y.within(row, accumulator.band()), x, bins);
      }
    });
  }

  const PlacedBoxes<T>& placed_;
  TapTable<T> scratch_;
  PlaneTaps<T> plane_taps_;
  Buffer<T> bins_;
  Prefetcher prefetcher_;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const LinearRegionJob& job) {
  dispatch_compute_type(job.samples.element, [&]<typename T>(T) {
    const DirectPlan direct = choose_direct<T>(job);
    if (direct.order != DirectPlan::Order::kNone) return run_directly<T>(job, direct);
    const PlacedBoxes<T> placed(job);
    if (job.pass == Pass::kScatter)
      return write_regions<T>(job.levels, job.groups(), placed.placements, [&] { return Writer<T>(placed); });
    read_bins<T>(
        job, placed.terms, [&](int64_t box) { return placed.boxes.initial(box); },
        [&](BoxProducts<T>* products) {
          read_regions<T>(job.levels, job.groups(), job.samples.size[2] * job.samples.size[3], placed.placements,
                          [&] { return Reader<T>(placed, products); });
        });
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
