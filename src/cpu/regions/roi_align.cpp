#include "kernels/roi_align.h"

#include <limits>

#include "cpu/regions/plane_taps.h"
#include "cpu/regions/slab_taps.h"
#include "cpu/regions/tap_plan.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// What all threads know about the boxes. In a contraction, the terms are the derivatives for the four corners.
template <typename T>
struct Plan {
  explicit Plan(const RoiAlignJob& job)
      : job(job),
        boxes(job.boxes<T>()),
        terms(job.pass == Pass::kContract ? boxes.kCorners : boxes.terms()),
        placements(boxes.count),
        taps(
            job.samples, job.levels[0].map.stored_bytes(),
            [this](int64_t box, TapTable<T>& table) { append(box, table); },
            [this](int64_t box, const BoxTaps<T>& box_taps) { place(box, box_taps); }) {}

  int32_t level_of(int64_t box) const { return job.level_of_box != nullptr ? job.level_of_box[box] : 0; }

  void append(int64_t box, TapTable<T>& table) const {
    if (!boxes.roi(box).is_finite()) return table.append_empty(terms * (boxes.pooled_height + boxes.pooled_width));
    const geometry::MapShape<T> map = job.levels[level_of(box)].template shape<T>();
    for (int index = 0; index < terms; ++index) {
      const auto term = job.pass == Pass::kContract ? boxes.corner_term(box, index, map) : boxes.term(box, index, map);
      table.append(term.y);
      table.append(term.x);
    }
  }

  void place(int64_t box, const BoxTaps<T>& box_taps) {
    const Footprint footprint = box_taps.footprint();
    const float products = float(box_taps.y().all().size()) * float(box_taps.x().all().size());
    const int64_t column_stride = job.pass == Pass::kScatter ? 1 : job.levels[level_of(box)].map.stride[3];
    placements[box] = {.level = level_of(box),
                       .image = boxes.roi(box).image(),
                       .footprint = footprint,
                       .slab_cycles = products + 6 * float(box_taps.rows * box_taps.columns),
                       .plane_cycles = PlaneTaps<T>::cycles(box_taps, footprint, column_stride)};
  }

  const RoiAlignJob& job;
  geometry::AlignedBoxes<T> boxes;
  int terms;
  std::vector<Placement> placements;
  TapPlan<T> taps;
};

/// Calls `visit(rows)` for pieces of the rows of bins that fit the first-level cache, interleaved to `width`.
template <typename T, typename Visit>
void for_each_piece(Range rows, int64_t columns, int64_t width, const Visit& visit) {
  constexpr int64_t kElements = (16 << 10) / sizeof(T);
  const int64_t step = rows.size() * columns * width <= kElements ? rows.size() : divide_up(kElements, columns * width);
  for (int64_t row = rows.begin; row < rows.end; row += step) visit(Range{row, std::min(row + step, rows.end)});
}

/// Computes bins, and stores them or multiplies them with the samples' gradient.
template <typename T>
class Reader {
 public:
  /// `products` is null for a gather. For a contraction it is [box][vector of channels][corner].
  Reader(const Plan<T>& plan, double* products) : plan_(plan), products_(products) {}

  void read(int64_t box, Range channels, const Slab<T>& slab) {
    const BoxTaps<T> taps = plan_.taps.taps(box, scratch_);
    const Block samples = Block::of(plan_.job.samples, box, channels);
    for_each_piece<T>({0, taps.rows}, taps.columns, slab.width, [&](Range rows) {
      emit(box, channels, samples.crop(rows), slab.width, [&](int term, bool adds, T* bins) {
        for (int64_t row = rows.begin; row < rows.end; ++row, bins += taps.columns * slab.width) {
          gather_bin_row(slab, taps.y(term)[row], taps.x(term), adds, bins);
        }
      });
    });
  }

  void read(int64_t box, Range channels, const Block& planes) {
    const BoxTaps<T> taps = plan_.taps.taps(box, scratch_);
    plane_taps_.start_box(taps, plan_.placements[box].footprint, planes.column_stride);
    for_each_lines<T>(Block::of(plan_.job.samples, box, channels), {0, taps.rows}, [&](const Lines& lines) {
      emit(box, channels, lines.samples, kLanes<T>, [&](int term, bool adds, T* bins) {
        plane_taps_.gather(planes, lines, taps.y(term), taps.x(term), adds, bins);
      });
    });
  }

 private:
  /// `compute(term, adds, bins)` gives one term of `samples`, interleaved to `width`.
  template <typename Compute>
  void emit(int64_t box, Range channels, const Block& samples, int64_t width, const Compute& compute) {
    const int64_t count = samples.rows * samples.columns * width;
    T* bins = bins_.reserve(count);
    const bool has_taps = !plan_.placements[box].footprint.empty();
    if (products_ == nullptr) {
      for (int term = 0; has_taps && term < plan_.terms; ++term) compute(term, term > 0, bins);
      if (!has_taps)
        std::fill_n(bins, count, plan_.boxes.roi(box).is_finite() ? 0 : std::numeric_limits<T>::quiet_NaN());
      return deinterleave(bins, width, samples);
    }
    if (!has_taps) return;
    interleave(samples, gradient_.reserve(count), width);
    const int64_t vector = box * divide_up(plan_.job.samples.size[1], kLanes<T>) + channels.begin / kLanes<T>;
    for (int corner = 0; corner < plan_.terms; ++corner) {
      compute(corner, false, bins);
      Vec<T> sum(0);
      for (int64_t i = 0; i < count; i += kLanes<T>) sum = fmadd(load<T>(bins + i), load<T>(&gradient_[i]), sum);
      products_[vector * plan_.terms + corner] += sum_of_lanes(sum);
    }
  }

  const Plan<T>& plan_;
  double* products_;
  TapTable<T> scratch_;
  PlaneTaps<T> plane_taps_;
  Buffer<T> bins_, gradient_;
};

/// Spreads the samples over a canvas. It takes one term after the other, so that bands change the order of no sum.
template <typename T>
class Writer {
 public:
  explicit Writer(const Plan<T>& plan) : plan_(plan) {}

  void write(int64_t box, Range channels, const Canvas<T>& canvas) {
    const BoxTaps<T> taps = plan_.taps.taps(box, scratch_);
    const Block samples = Block::of(plan_.job.samples, box, channels);
    const Range rows = taps.y().bins_within(canvas.band());
    if (!canvas.is_interleaved()) plane_taps_.start_box(taps, plan_.placements[box].footprint, /*column_stride=*/1);
    for (int term = 0; term < plan_.terms; ++term) {
      if (canvas.is_interleaved()) {
        write_slab(samples, rows, taps.y(term), taps.x(term), canvas);
        continue;
      }
      for_each_lines<T>(samples, rows, [&](const Lines& lines) {
        interleave(lines.samples, bins_.reserve(taps.columns * kLanes<T>), kLanes<T>);
        plane_taps_.scatter(canvas, lines, taps.y(term), taps.x(term), bins_.data());
      });
    }
  }

 private:
  void write_slab(const Block& samples, Range rows, const AxisTaps<T>& y, const AxisTaps<T>& x,
                  const Canvas<T>& canvas) {
    const Slab<T> slab = canvas.layer();
    for_each_piece<T>(rows, x.bins, slab.width, [&](Range piece) {
      T* bins = bins_.reserve(piece.size() * x.bins * slab.width);
      interleave(samples.crop(piece), bins, slab.width);
      for (int64_t row = piece.begin; row < piece.end; ++row, bins += x.bins * slab.width) {
        scatter_bin_row(slab, y.within(row, canvas.band()), x, bins);
      }
    });
  }

  const Plan<T>& plan_;
  TapTable<T> scratch_;
  PlaneTaps<T> plane_taps_;
  Buffer<T> bins_;
};

template <typename T>
void contract(const Plan<T>& plan) {
  const int64_t vectors = divide_up(plan.job.samples.size[1], kLanes<T>);
  std::vector<double> products(plan.boxes.count * vectors * plan.terms);
  if (vectors > 0) read_regions<T>(plan.job.levels, plan.placements, [&] { return Reader<T>(plan, products.data()); });
  for (int64_t box = 0; box < plan.boxes.count; ++box) {
    T* gradient = plan.job.rois_gradient.template as<T>() + box * geometry::Roi<T>::kColumns;
    gradient[0] = 0;
    for (int corner = 0; corner < plan.terms; ++corner) {
      double sum = plan.boxes.roi(box).is_finite() ? 0 : std::numeric_limits<double>::quiet_NaN();
      for (int64_t vector = 0; vector < vectors; ++vector)
        sum += products[(box * vectors + vector) * plan.terms + corner];
      gradient[1 + corner] = T(sum);
    }
  }
}

}  // namespace

void run(const RoiAlignJob& job) {
  in_compute_type(job.samples.element, [&]<typename T>(T) {
    const Plan<T> plan(job);
    switch (job.pass) {
      case Pass::kGather:
        return read_regions<T>(job.levels, plan.placements, [&] { return Reader<T>(plan, nullptr); });
      case Pass::kScatter:
        return write_regions<T>(job.levels, plan.placements, [&] { return Writer<T>(plan); });
      case Pass::kContract:
        return contract(plan);
    }
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
