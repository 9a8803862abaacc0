#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "core/cpu/vec.h"
#include "core/portable/tuning.h"
#include "core/routes.h"
#include "engines/regions/cpu/tap_table.h"
#include "engines/regions/job.h"

namespace foveal::cpu::FOVEAL_ISA {

template <typename T>
FOVEAL_FLATTEN void append_taps(const LinearRegionJob& job, const LinearBoxes<T>& boxes, int64_t box,
                                TapTable<T>& table, bool pads_taps = false) {
  const int32_t level = boxes.level_of(box);
  if (level < 0) return table.append_empty(boxes.terms() * (job.samples.size[2] + job.samples.size[3]));
  for (int index = 0; index < boxes.terms(); ++index) {
    const auto append = [&](const auto& term) {
      const int64_t samples = table.append(term.y, job.tile.first[1], job.tile.count[1]);
      tally("samples of boxes", samples + table.append(term.x, job.tile.first[0], job.tile.count[0]));
      if (pads_taps) table.pad_to_uniform_count(job.tile.count[0]);
    };
    const geometry::MapShape<T> map = job.levels[level].template shape<T>();
    job.rank() == 3 ? boxes.template with_term<true>(box, index, map, append)
                    : boxes.template with_term<false>(box, index, map, append);
  }
}

/// The taps of all boxes, precomputed once for all channels. Those over the memory budget are recomputed on demand.
template <typename T>
class TapPlan {
 public:
  using AppendBox = std::function<void(int64_t box, TapTable<T>& table)>;

  /// `samples` is (K, C, PH, PW). `inspect` is called with each box's taps, possibly from several threads at once.
  TapPlan(const View& samples, int64_t input_bytes, AppendBox append_box,
          c10::function_ref<void(int64_t box, const BoxTaps<T>&)> inspect)
      : rows_(samples.size[2]),
        columns_(samples.size[3]),
        append_box_(std::move(append_box)),
        tables_(divide_up(samples.size[0], kBoxesPerTable)),
        positions_(samples.size[0]) {
    const int64_t count = samples.size[0];
    const int64_t budget = std::max(input_bytes / 8, tuning::kNegligibleBytes);
    const int64_t workers = workers_for(double(count) * double(rows_ + columns_) * tuning::kCyclesToPlanBin);
    run_tasks(std::ssize(tables_), workers, [&](int64_t index) {
      TapTable<T> table;
      const Range boxes = Range::piece(count, kBoxesPerTable, index);
      for (int64_t box = boxes.begin; box < boxes.end; ++box) {
        positions_[box] = table.end_position();
        append_box_(box, table);
        inspect(box, table.at(positions_[box], rows_, columns_));
        if (table.bytes() > budget / tables_.size()) table.truncate(std::exchange(positions_[box], kNotKept));
      }
      tables_[index] = table;  // copying drops the spare capacity
    });
  }

  /// Valid until `scratch` is used again.
  BoxTaps<T> taps(int64_t box, TapTable<T>& scratch) const {
    if (positions_[box] != kNotKept) return tables_[box / kBoxesPerTable].at(positions_[box], rows_, columns_);
    scratch.truncate(0);
    append_box_(box, scratch);
    return scratch.at(0, rows_, columns_);
  }

 private:
  static constexpr int64_t kBoxesPerTable = tuning::kBoxesPerTask;
  static constexpr int64_t kNotKept = -1;

  int64_t rows_, columns_;
  AppendBox append_box_;
  std::vector<TapTable<T>> tables_;
  std::vector<int64_t> positions_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
