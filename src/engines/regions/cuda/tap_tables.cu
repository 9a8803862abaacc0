#include <algorithm>

#include "core/cuda/collectives.h"
#include "engines/regions/cuda/bins.h"
#include "engines/regions/cuda/tap_tables.h"

namespace foveal::cuda {

namespace {

template <typename T>
struct TapPlan : Kernel {
  LinearBoxes<T> boxes;
  TapTables<T> tables;
  int64_t batch_size = 0;
  geometry::MapShape<T> shapes[kMaxLevels] = {};
  bool has_images[kMaxLevels] = {};
};

/// One warp builds the taps for one axis of one slot. It uses a lane per bin, then a lane per pixel for the transpose.
template <typename T, bool kIsVolume>
struct PlanTaps : TapPlan<T> {
  using TapPlan<T>::boxes, TapPlan<T>::tables, TapPlan<T>::batch_size, TapPlan<T>::shapes, TapPlan<T>::has_images;

  FOVEAL_PORTABLE void operator()(Kernel::Shared& /*shared*/) const {
    const auto warp = int32_t(global_thread_index<int64_t>() / kWarpSize), slot = warp / 2;
    if (slot >= tables.boxes * tables.terms) return;
    const int axis = warp % 2;
    const int64_t box = tables.first_box + slot / tables.terms;
    const geometry::Roi<T> roi = boxes.boxes.roi(box);
    const int64_t image = checked_image(roi.index(), batch_size);
    const int32_t level = boxes.level_of(box);
    const bool has_taps = level >= 0 && has_images[level];

    Line* lines = tables.by_bin.lines + tables.by_bin.first_line(slot, axis);
    const int32_t bins = axis == 0 ? tables.by_bin.lines_of[0] : tables.by_bin.lines_of[1];
    int32_t pixels = 0;
    if (has_taps) {
      boxes.template with_term<kIsVolume>(box, slot % tables.terms, shapes[level], [&](const auto& axes) {
        const TapRange room = tap_range(tables.by_bin, slot, axis);
        if constexpr (kIsVolume) {
          axis == 0 ? build_bin_table(axes.y, lines, bins, room) : build_bin_table(axes.x, lines, bins, room);
        } else {
          auto own = axes.y;
          if (axis == 1) own = axes.x;
          build_bin_table(own, lines, bins, room);
        }
      });
      if (tables.by_pixel.lines != nullptr) pixels = build_pixel_table(lines, bins, slot, axis);
    } else {
      for (int32_t bin = lane_id(); bin < bins; bin += kWarpSize) store(lines + bin, {});
    }
    if (lane_id() == 0) {
      store(tables.headers + warp, {int32_t(image), geometry::greater(level, 0), roi.is_finite(), pixels});
    }
  }

  struct TapRange {
    int32_t begin, end;
  };

  FOVEAL_PORTABLE static TapRange tap_range(const TapTable<T>& table, int32_t slot, int axis) {
    const int32_t begin = slot * (table.taps_of[0] + table.taps_of[1]), middle = begin + table.taps_of[0];
    return axis == 0 ? TapRange{begin, middle} : TapRange{middle, middle + table.taps_of[1]};
  }

  template <typename BoxAxis>
  FOVEAL_PORTABLE void build_bin_table(const BoxAxis& axis, Line* lines, int32_t bins, TapRange room) const {
    for (int32_t bin = lane_id(); bin - lane_id() < bins; bin += kWarpSize) {
      Line line{0, 0, 0, -1};
      FOVEAL_DEVICE_LOOP
      for (int writes = 0; writes < 2; ++writes) {  // count first, then scan and write
        int32_t count = 0;
        const auto take = [&](geometry::Tap<T> tap) {
          if (count == 0) line.lowest = tap.index;
          line.highest = tap.index;
          if (writes != 0) store(tables.by_bin.taps + line.first + count, {tap.index, tap.weight});
          ++count;
        };
        if (bin < bins) axis.for_each_tap(bin, take);
        if (writes != 0) break;
        line.count = count;
        line.first = exclusive_scan(count, room.begin);
        FOVEAL_DEVICE_ASSERT(room.begin <= room.end, "foveal: a box has more taps than its table has room for");
      }
      if (bin < bins) store(lines + bin, line);
    }
  }

  /// Transposes the bin-to-pixel table, compacting away pixels without taps. Returns the number of pixels left.
  FOVEAL_PORTABLE int32_t build_pixel_table(const Line* by_bin, int32_t bins, int32_t slot, int axis) const {
    sync_warp();
    int32_t lowest = INT32_MAX, highest = -1;
    for (int32_t bin = lane_id(); bin < bins; bin += kWarpSize) {
      const Line line = by_bin[bin];
      if (line.count > 0)
        lowest = geometry::lesser(lowest, line.lowest), highest = geometry::greater(highest, line.highest);
    }
    lowest = warp_reduce(lowest, kWarpSize, [](int32_t a, int32_t b) { return geometry::lesser(a, b); });
    highest = warp_reduce(highest, kWarpSize, [](int32_t a, int32_t b) { return geometry::greater(a, b); });

    Line* lines = tables.by_pixel.lines + tables.by_pixel.first_line(slot, axis);
    int32_t pixels = 0, end = tap_range(tables.by_pixel, slot, axis).begin;
    for (int32_t first = lowest; first <= highest; first += kWarpSize) {
      const int32_t pixel = first + lane_id();
      int32_t count = 0, first_bin = bins, last_bin = -1;
      for_each_bin_of(pixel, by_bin, 0, bins, [&](int32_t bin, T /*weight*/) {
        first_bin = geometry::lesser(first_bin, bin);
        last_bin = bin;
        ++count;
      });
      int32_t place = exclusive_scan(count, end);
      const unsigned touched = ballot(count > 0);
      if (count > 0) store(lines + pixels + popcount(touched & lanemask_lt()), {place, count, pixel, pixel});
      pixels += popcount(touched);
      for_each_bin_of(pixel, by_bin, first_bin, last_bin + 1,
                      [&](int32_t bin, T weight) { store(tables.by_pixel.taps + place++, {bin, weight}); });
    }
    return pixels;
  }

  template <typename Visit>
  FOVEAL_PORTABLE void for_each_bin_of(int32_t pixel, const Line* by_bin, int32_t begin, int32_t end,
                                       const Visit& visit) const {
    for (int32_t bin = begin; bin < end; ++bin) {
      const Line line = by_bin[bin];
      if (pixel < line.lowest || pixel > line.highest) continue;
      // Indices increase strictly and mostly by one, so search backwards from the pixel's last possible position.
      const TableTap<T>* tap = tables.by_bin.taps + line.first + geometry::lesser(pixel - line.lowest, line.count - 1);
      while (tap->index > pixel) --tap;
      if (tap->index == pixel) visit(bin, tap->weight);
    }
  }
};

/// An upper bound on the taps along one axis of a box. A fixed sampling ratio gives two taps per sample. Adaptive and
/// pooling bins tile the axis, and overlap by only a few pixels.
int64_t max_taps(const Binning& binning, int64_t bins, int64_t extent) {
  if (binning.sampling_ratio > 0) return bins * std::min<int64_t>(2 * binning.sampling_ratio, extent);
  return extent + bins * (4 + (extent >> 20));  // float32 positions on a very long axis are coarser than a pixel
}

}  // namespace

template <typename T>
void with_tap_tables(Device device, const LinearRegionJob& job, bool transposes,
                     c10::function_ref<void(const TapTables<T>&)> apply) {
  FOVEAL_CHECK(job.levels.size() <= kMaxLevels, "multi_scale_roi_align: on a GPU, features must hold at most ",
               kMaxLevels, " levels, but holds ", job.levels.size());
  TapPlan<T> plan{{}, job.boxes<T>(), {}};
  int64_t extents[2] = {};
  for (size_t level = 0; level < job.levels.size(); ++level) {
    const View& map = job.levels[level].map;
    plan.shapes[level] = job.levels[level].shape<T>();
    plan.has_images[level] = map.size[0] > 0;
    plan.batch_size = std::max(plan.batch_size, std::min<int64_t>(map.size[0], INT32_MAX));
    for (int axis = 0; axis < 2; ++axis) extents[axis] = std::max(extents[axis], map.size[2 + axis]);
  }

  TapTables<T>& tables = plan.tables;
  tables.terms = plan.boxes.terms();
  int64_t lines = 0, taps = 0;  // of one slot, in both tables
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t bins = job.samples.size[2 + axis];
    const geometry::Stacking& volume = job.levels[0].stacking;
    const int64_t own_taps = axis == 0 && job.rank() == 3 ? max_taps(job.binning, plan.boxes.bins[2], volume.depth) *
                                                                max_taps(job.binning, plan.boxes.bins[1], volume.height)
                                                          : max_taps(job.binning, bins, extents[axis]);
    const int64_t pixels = transposes ? std::min(own_taps, extents[axis]) : 0;
    FOVEAL_CHECK(own_taps < (1 << 26),
                 "foveal: on a GPU, one axis of a box must have fewer than 2^26 taps, but may have ", own_taps);
    tables.by_bin.lines_of[axis] = int32_t(bins);
    tables.by_bin.taps_of[axis] = int32_t(own_taps);
    tables.by_pixel.lines_of[axis] = int32_t(pixels);
    tables.by_pixel.taps_of[axis] = transposes ? int32_t(own_taps) : 0;
    lines += bins + pixels;
    taps += own_taps * (transposes ? 2 : 1);
  }

  const int64_t most_bytes = takes_route(Route::kSmallTapTables, /*is_preferred=*/false) ? 1 << 12 : 1 << 24;
  const int64_t slot_bytes = 2 * sizeof(AxisHeader) + lines * sizeof(Line) + taps * sizeof(TableTap<T>);
  const int64_t count = job.rois.size[0];
  const int64_t boxes_per_chunk = std::max<int64_t>(std::min(most_bytes / (slot_bytes * tables.terms), count), 1);
  const int64_t slots = boxes_per_chunk * tables.terms;
  const Memory memory = allocate_bytes(device, slots * slot_bytes);
  tables.headers = static_cast<AxisHeader*>(memory.get());
  tables.by_bin.lines = reinterpret_cast<Line*>(tables.headers + 2 * slots);
  tables.by_bin.taps = reinterpret_cast<TableTap<T>*>(tables.by_bin.lines + slots * lines);
  if (transposes) {
    tables.by_pixel.lines = tables.by_bin.lines + tables.by_bin.first_line(int32_t(slots), 0);
    tables.by_pixel.taps = tables.by_bin.taps + slots * taps / 2;
  }
  for (tables.first_box = 0; tables.first_box < count; tables.first_box += boxes_per_chunk) {
    tables.boxes = std::min(boxes_per_chunk, count - tables.first_box);
    const int64_t blocks = blocks_for(tables.boxes * tables.terms * 2 * kWarpSize);
    job.rank() == 3 ? launch(device, blocks, PlanTaps<T, true>{plan})
                    : launch(device, blocks, PlanTaps<T, false>{plan});
    apply(tables);
  }
}

template void with_tap_tables(Device, const LinearRegionJob&, bool, c10::function_ref<void(const TapTables<float>&)>);
template void with_tap_tables(Device, const LinearRegionJob&, bool, c10::function_ref<void(const TapTables<double>&)>);

}  // namespace foveal::cuda
