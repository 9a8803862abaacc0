// The order in which a job's points are visited.
#pragma once

#include "core/cpu/interleave.h"
#include "engines/points/job.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Splits the points of one image in a tensor into *lines* of constant stride. Axes are merged where their strides
/// allow it.
class PointLines {
 public:
  PointLines(const int64_t* sizes, const int64_t* strides, int rank) {
    for (int axis = rank - 1, last = 0; axis >= 0; --axis) {
      if (sizes[axis] == 1) continue;
      if (sizes_[last] > 1 && strides[axis] != sizes_[last] * strides_[last]) ++last;
      if (sizes_[last] == 1) strides_[last] = strides[axis];
      sizes_[last] *= sizes[axis];
    }
  }

  int64_t points() const { return sizes_[0] * sizes_[1] * sizes_[2]; }
  int64_t length() const { return sizes_[0]; }
  int64_t step() const { return strides_[0]; }

  int64_t offset_of(int64_t point) const {
    if (point < length()) return point * step();
    const int64_t line = point / length();
    return point % length() * step() + line % sizes_[1] * strides_[1] + line / sizes_[1] * strides_[2];
  }

 private:
  int64_t sizes_[3] = {1, 1, 1}, strides_[3] = {};  // the innermost first
};

/// Consecutive points of one image, whose samples have a constant stride.
struct Run {
  static constexpr int64_t kMaxPoints = 256;

  int64_t image;  // the batch index in the input
  int64_t entry;  // the batch index in the samples and coordinates; several may share one image
  int64_t point;  // the index of the first point within its entry
  int64_t count, sample_offset;
  int64_t number;      // the index among all runs
  int64_t rows_below;  // the rows left in its tile
  geometry::Subsample subsample = {};
};

/// Cuts the points of each image into runs.
///
/// With *tiles*, a run stays within one output row, and the next run is the one below it. A rotated image is then read
/// in patches that fit the cache, instead of along lines that cross all its rows.
class Runs {
 public:
  /// Only a job that can_tile() may have tiles.
  Runs(const PointsJob& job, int64_t length, bool has_tiles = false)
      : samples_(job.samples),
        lines_(samples_.size + 2, samples_.stride + 2, job.rank()),
        has_tiles_(has_tiles),
        line_length_(has_tiles ? samples_.size[samples_.rank - 1] : lines_.length()),
        per_line_(divide_up(line_length_, length)),
        length_(has_tiles ? std::min(round_up(divide_up(line_length_, per_line_), 32), length) : length),
        per_entry_(per_line_ * (lines_.points() / line_length_)),
        entries_(samples_.size[0] / job.input.size[0]) {}

  static bool can_tile(const PointsJob& job) {
    const PointLines lines(job.samples.size + 2, job.samples.stride + 2, job.rank());
    return lines.length() == lines.points();
  }

  int64_t length() const { return length_; }
  int64_t points() const { return entries_ * lines_.points(); }
  int64_t count() const { return entries_ * per_entry_; }
  /// The prefetch distance, in points.
  int64_t prefetch_distance() const { return has_tiles_ ? 2 * line_length_ : Run::kMaxPoints; }

  Run at(int64_t image, int64_t index) const {
    const int64_t entry = entries_ == 1 ? image : index / per_entry_, own = entries_ == 1 ? index : index % per_entry_;
    int64_t line = own < per_line_ ? 0 : own / per_line_, piece = own - line * per_line_, rows_below = 0;
    if (has_tiles_) {
      const Range rows = Range::piece(per_entry_ / per_line_, kRowsOfTile, line / kRowsOfTile);
      const int64_t in_band = own - rows.begin * per_line_;
      piece = in_band / rows.size(), line = rows.begin + in_band % rows.size(), rows_below = rows.end - 1 - line;
    }
    const Range part = Range::piece(line_length_, length_, piece);
    const int64_t point = line * line_length_ + part.begin;
    const int64_t offset = entry * samples_.stride[0] + lines_.offset_of(point);
    return {image, entry, point, part.size(), offset, entry * per_entry_ + own, rows_below};
  }

  /// Moves on to the next run, if that is possible without the divisions of at().
  bool try_advancing(Run& run) const {
    const bool goes_along = !has_tiles_ && per_entry_ == per_line_ && run.point + length_ < line_length_;
    if (!goes_along && run.rows_below == 0) return false;
    const int64_t points = goes_along ? length_ : line_length_;
    run.point += points;
    run.sample_offset += points * lines_.step();
    ++run.number;
    goes_along ? run.count = std::min(length_, line_length_ - run.point) : --run.rows_below;
    return true;
  }

  /// Prefetches the samples of a later run. Only tiles need it, because the hardware prefetcher follows the linear
  /// order.
  __attribute__((always_inline)) void prefetch_samples(const Block& own) const {
    if (!has_tiles_) return;
    const int64_t step = own.column_stride * bytes_of(own.element);
    const int64_t bytes = std::min(own.columns * step, tuning::kL1Bytes / 4);
    for (int64_t i = 0; i < bytes; i += tuning::kCacheLine)
      prefetch(static_cast<char*>(own.data), prefetch_distance() * step + i);
  }

  Block samples(const Run& run, Range channels) const {
    void* first = samples_.address(run.sample_offset + channels.begin * samples_.stride[1]);
    return {first, samples_.element, channels.size(), 1, run.count, samples_.stride[1], 0, lines_.step()};
  }

 private:
  static constexpr int64_t kRowsOfTile = 128;

  const View& samples_;
  PointLines lines_;
  bool has_tiles_;
  int64_t line_length_, per_line_, length_, per_entry_, entries_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
