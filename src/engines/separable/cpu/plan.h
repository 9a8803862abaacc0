// How the sums of a separable job are taken: in which layout, in which order of the axes, and in which tiles.
#pragma once

#include <vector>

#include "core/portable/tasks.h"
#include "engines/separable/job.h"

namespace foveal::cpu::FOVEAL_ISA {

/// A table as the kernels read it: in their type, and transposed if the job is.
template <typename T>
struct Table {
  Table(const AxisTable& given, int64_t extent, bool is_transposed) {
    size = is_transposed ? extent : given.size;
    taps.assign(given.taps, given.taps + (is_transposed ? 0 : size));
    for (int32_t pixel = 0, begin = 0, end = 0; is_transposed && pixel < size; ++pixel) {
      while (begin < given.size && given.taps[begin].first + given.taps[begin].count <= pixel) ++begin;
      while (end < given.size && given.taps[end].first <= pixel) ++end;
      taps.push_back({std::min(begin, given.size - 1), std::max(end - begin, 0)});
    }
    for (const geometry::TapRange own : taps) width = std::max<int64_t>(width, own.count), mean_count += own.count;
    mean_count /= double(size);
    weights.resize(size * width);
    for (int32_t i = 0; i < size; ++i) {
      for (int32_t k = 0; k < taps[i].count; ++k)
        weights[i * width + k] = T(is_transposed ? given.weight_between(taps[i].first + k, i) : given.weights_of(i)[k]);
      is_identity = is_identity && taps[i].first == i && taps[i].count == 1 && weights[i * width] == 1;
    }
  }

  const T* weights_of(int64_t i) const { return &weights[i * width]; }

  /// The pixels that some results read.
  Range reach(Range results) const {
    Range pixels{INT64_MAX, 0};
    for (int64_t i = results.begin; i < results.end; ++i) pixels = joined(pixels, i);
    return pixels.size() > 0 ? pixels : Range{0, 0};
  }

  /// Cuts the results into pieces of up to `most`, each of which reads up to `most_pixels` unless it is one result.
  std::vector<Range> cut(int64_t most, int64_t most_pixels) const {
    const int64_t even = divide_up(size, divide_up(size, std::max<int64_t>(most, 1)));
    std::vector<Range> pieces{{0, 1}};
    Range pixels = joined({INT64_MAX, 0}, 0);
    for (int64_t i = 1; i < size; ++i) {
      pixels = joined(pixels, i);
      if (pieces.back().size() >= even || pixels.size() > most_pixels)
        pieces.push_back({i, i}), pixels = joined({INT64_MAX, 0}, i);
      ++pieces.back().end;
    }
    return pieces;
  }

  int64_t size, width = 1;
  double mean_count = 0;
  bool is_identity = true;
  std::vector<geometry::TapRange> taps;
  std::vector<T> weights;

 private:
  Range joined(Range pixels, int64_t i) const {
    if (taps[i].count == 0) return pixels;
    return {std::min<int64_t>(pixels.begin, taps[i].first),
            std::max<int64_t>(pixels.end, taps[i].first + taps[i].count)};
  }
};

template <typename T>
struct SeparablePlan {
  explicit SeparablePlan(const SeparableJob& job);

  /// The results that one task owns.
  struct Tile {
    int64_t image, channel;
    Range slices, rows, columns;
  };

  int64_t tasks() const { return planes * std::ssize(slices) * std::ssize(rows) * std::ssize(columns); }
  Tile tile(int64_t task) const {
    const auto take = [&](const std::vector<Range>& pieces) {
      return pieces[std::exchange(task, task / std::ssize(pieces)) % std::ssize(pieces)];
    };
    const Range own_columns = take(columns), own_rows = take(rows), own_slices = take(slices);
    return {task / planes_per_image, task % planes_per_image, own_slices, own_rows, own_columns};
  }

  Table<T> x, y, z;
  int64_t pixel;                              // the channels that are taken together: all, or 1
  bool has_dense_input, has_dense_output;     // whether a row of such pixels is contiguous
  bool takes_rows_first, takes_slices_first;  // before the pass along x, and not after it
  int64_t planes_per_image, planes, workers;
  std::vector<Range> slices, rows, columns;
};

}  // namespace foveal::cpu::FOVEAL_ISA
