// A *slab* is a few channels of a map, interleaved pixel by pixel, so that a vector can run across them.
#pragma once

#include <algorithm>

#include "core/cpu/interleave.h"
#include "core/cpu/simd.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Kernels take a slab one vector at a time, or this many if it is that wide.
inline constexpr int kWideVectors = sizeof(Vec<float>) == 32 ? 2 : 4;  // by the number of registers

/// A window of rows onto interleaved channels. Rows above `origin` wrap round to the end of the window.
template <typename T>
struct Slab {
  T* row(int64_t y) const { return data + (y - origin + (y < origin ? capacity : 0)) * row_stride; }

  T* data;
  int64_t row_stride, pixel_stride;
  int64_t width;  // the lanes of a pixel, with the padding
  int64_t origin = 0, capacity = 0;
};

/// A wide slab shares the walk over the taps among more channels. That pays if the channels already lie together, and
/// otherwise as long as a pixel stays within a cache line.
template <typename T>
int64_t slab_width(const View& map, int64_t groups) {
  constexpr int64_t kWide = int64_t{kWideVectors} * kLanes<T>;
  const bool pays = map.stride[1] == 1 || kWide * sizeof(T) <= tuning::kCacheLine;
  return groups == 1 && pays && map.size[1] % kWide == 0 ? kWide : kLanes<T>;
}

/// Calls `visit(rows)` for pieces of the rows of bins that fit the first-level cache, interleaved to `width`.
template <typename T, typename Visit>
void for_each_piece(Range rows, int64_t columns, int64_t width, const Visit& visit) {
  constexpr int64_t kElements = tuning::kFirstLevelBytes / sizeof(T);
  const int64_t step = rows.size() * columns * width <= kElements ? rows.size() : divide_up(kElements, columns * width);
  for (int64_t row = rows.begin; row < rows.end; row += step) visit(Range{row, std::min(row + step, rows.end)});
}

/// The channels that are visited together. A map's channels may take turns in several *groups*, as they do in a
/// position-sensitive operator: channel c of group g is the map's channel c * groups + g.
struct ChannelSlice {
  int64_t group;
  Range channels;
};

inline View group_of(View map, int64_t groups, int64_t group = 0) {
  map.data = map.address(group * map.stride[1]);
  map.size[1] /= groups;
  map.stride[1] *= groups;
  return map;
}

}  // namespace foveal::cpu::FOVEAL_ISA
