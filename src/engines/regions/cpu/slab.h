// A *slab* is a block of channels in channels-last layout, so that SIMD lanes run across channels.
#pragma once

#include <algorithm>

#include "core/cpu/interleave.h"
#include "core/cpu/simd.h"

namespace foveal::cpu::FOVEAL_ISA {

/// The unroll factor for wide slabs, in vectors. Other slabs are one vector wide.
inline constexpr int kWideVectors = sizeof(Vec<float>) == 32 ? 2 : 4;  // set by the register count

/// A view of a slab, which may be a ring buffer of `capacity` rows. Rows before `origin` wrap around to its end.
template <typename T>
struct Slab {
  T* row(int64_t y) const { return data + (y - origin + (y < origin ? capacity : 0)) * row_stride; }

  T* data;
  int64_t row_stride, pixel_stride;
  int64_t width;  // channels per pixel, including padding
  int64_t origin = 0, capacity = 0;
};

/// The channels per slab. A wide slab amortises the tap loop over more channels. That pays if the map is channels-last,
/// or if a wide pixel still fits in one cache line.
template <typename T>
int64_t slab_width(const View& map, int64_t groups) {
  constexpr int64_t kWide = int64_t{kWideVectors} * kLanes<T>;
  const bool pays = map.stride[1] == 1 || kWide * sizeof(T) <= tuning::kCacheLine;
  return groups == 1 && pays && map.size[1] % kWide == 0 ? kWide : kLanes<T>;
}

/// Splits the bin rows into chunks whose [row][column][width] buffer fits in L1, and calls `visit(rows)` for each.
template <typename T, typename Visit>
void for_each_piece(Range rows, int64_t columns, int64_t width, const Visit& visit) {
  constexpr int64_t kElements = tuning::kL1Bytes / sizeof(T);
  const int64_t step = rows.size() * columns * width <= kElements ? rows.size() : divide_up(kElements, columns * width);
  for (int64_t row = rows.begin; row < rows.end; row += step) visit(Range{row, std::min(row + step, rows.end)});
}

/// The channels that are processed together. A position-sensitive map interleaves several *groups*, one per bin:
/// channel c of group g is the map's channel c * groups + g.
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
