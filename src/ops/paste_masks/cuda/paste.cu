#include "core/cuda/collectives.h"
#include "core/cuda/variants.h"
#include "ops/paste_masks/job.h"

namespace foveal::cuda {
namespace {

/// One warp per output row, covering only the box's columns. The output must be zeroed first.
template <typename T>
struct PasteRows : Kernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    const uint64_t line = global_thread_index<uint64_t>() / kWarpSize;
    uint64_t rest = line;
    const auto row = int32_t(rows.take(rest)), width = int32_t(job.pictures.size[2]);
    const auto box = int64_t(rest);
    if (box >= boxes.count) return;
    const T initial = boxes.initial(box);
    const geometry::Span down = boxes.axis(box, 1, 0).reach(0, boxes.cells[1] - 1, int32_t(job.pictures.size[1]));
    if (initial == 0 && (row < down.begin || row >= down.end)) return;
    const geometry::Span across =
        initial == 0 ? boxes.axis(box, 0, 0).reach(0, boxes.cells[0] - 1, width) : geometry::Span{0, width};
    for (int32_t column = across.begin + lane_id(); column < across.end; column += kWarpSize) {
      T sum = initial;
      FOVEAL_DEVICE_LOOP
      for (uint32_t term = 0; initial == 0 && term < boxes.terms(); ++term) {
        const auto x = boxes.axis(box, 0, term).taps(column), y = boxes.axis(box, 1, term).taps(row);
        FOVEAL_DEVICE_UNROLL
        for (int k = 0; k < 2; ++k) {
          T stretched = 0;
          FOVEAL_DEVICE_UNROLL
          for (int j = 0; j < 2; ++j) {
            if (x.cells[j] >= 0 && y.cells[k] >= 0)
              stretched +=
                  x.weights[j] * read_any<T>(job.masks, offset_in<int64_t>(job.masks, box, y.cells[k], x.cells[j], 0));
          }
          sum += y.weights[k] * stretched;
        }
      }
      const int64_t offset = int64_t(line) * width + column;
      job.flags != nullptr ? store(job.flags + offset, sum >= T(job.threshold) && sum > 0)
                           : write_any(job.pictures, offset, sum);
    }
  }

  PasteJob job;
  geometry::PastedBoxes<T> boxes;
  Axis<uint64_t> rows;
};

/// The backward pass as a gather: each thread sums the image pixels under one mask cell, so there are no atomics.
template <typename T>
struct SumCells : Kernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    const auto index = global_thread_index<uint64_t>();
    uint64_t rest = index;
    const auto cell_x = int32_t(columns.take(rest)), cell_y = int32_t(rows.take(rest));
    const auto box = int64_t(rest);
    if (box >= boxes.count) return;
    T sum = 0;
    FOVEAL_DEVICE_LOOP
    for (uint32_t term = 0; term < boxes.terms(); ++term) {
      const geometry::PasteAxis<T> x = boxes.axis(box, 0, term), y = boxes.axis(box, 1, term);
      const geometry::Span across = x.reach(cell_x, cell_x, int32_t(job.pictures.size[2])),
                           down = y.reach(cell_y, cell_y, int32_t(job.pictures.size[1]));
      for (int32_t row = down.begin; row < down.end; ++row) {
        with_weight(y.taps(row), cell_y, [&](T row_weight) {
          T line = 0;
          FOVEAL_DEVICE_LOOP
          for (int32_t column = across.begin; column < across.end; ++column) {
            with_weight(x.taps(column), cell_x, [&](T weight) {
              line += weight * read_any<T>(job.pictures, offset_in<int64_t>(job.pictures, box, row, column, 0));
            });
          }
          sum += row_weight * line;
        });
      }
    }
    store(job.masks.as<T>() + index, sum);
  }

  template <typename Visit>
  FOVEAL_PORTABLE static void with_weight(const typename geometry::PasteAxis<T>::Taps& taps, int32_t cell,
                                          const Visit& visit) {
    if (taps.cells[0] == cell || taps.cells[1] == cell)
      visit(taps.cells[0] == cell ? taps.weights[0] : taps.weights[1]);
  }

  PasteJob job;
  geometry::PastedBoxes<T> boxes;
  Axis<uint64_t> columns, rows;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const PasteJob& job, Device device) {
  dispatch_compute_type(job.boxes.element, [&]<typename T>(T) {
    if (job.scatters) {
      return launch(
          device, blocks_for(job.masks.elements()),
          SumCells<T>{{}, job, job.pasted<T>(), Axis<uint64_t>(job.masks.size[2]), Axis<uint64_t>(job.masks.size[1])});
    }
    const bool has_flags = job.flags != nullptr;
    zero_bytes(device, has_flags ? job.flags : job.pictures.data,
               job.pictures.elements() * (has_flags ? 1 : bytes_of(job.pictures.element)));
    launch(device, blocks_for(job.pictures.size[0] * job.pictures.size[1] * kWarpSize),
           PasteRows<T>{{}, job, job.pasted<T>(), Axis<uint64_t>(job.pictures.size[1])});
  });
}

}  // namespace foveal::cuda
