#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "core/cpu/tasks.h"
#include "engines/suppression/cpu/classes.h"
#include "engines/suppression/cpu/score_order.h"
#include "geometry/overlap.h"

namespace foveal::cpu {

/// Bit i goes to place i * kRank.
template <int kRank>
constexpr uint64_t spread_bits(uint64_t bits) {
  if constexpr (kRank == 2) {
    bits = (bits | bits << 16) & 0x0000FFFF0000FFFF;
    bits = (bits | bits << 8) & 0x00FF00FF00FF00FF;
    bits = (bits | bits << 4) & 0x0F0F0F0F0F0F0F0F;
    bits = (bits | bits << 2) & 0x3333333333333333;
    return (bits | bits << 1) & 0x5555555555555555;
  } else {
    bits = (bits | bits << 16) & 0x001F0000FF0000FF;
    bits = (bits | bits << 8) & 0x100F00F00F00F00F;
    bits = (bits | bits << 4) & 0x10C30C30C30C30C3;
    return (bits | bits << 2) & 0x1249249249249249;
  }
}

/// An order in which neighbours mostly have one class, like sizes and near centres: by class, then by size, then along
/// a Z-order curve. Its scale is that of the usual box, so a stray one does not spoil it.
template <typename T, int kRank>
std::vector<int64_t> spatial_order(std::span<const geometry::Bounds<T, kRank>> boxes, const Classes& classes) {
  constexpr int kBits = 42 / kRank;
  constexpr T kCells = 1 << kBits, kCellsPerSide = 2;
  const auto median_of = [&](const auto& measure) {
    std::vector<T> sample;
    for (int64_t i = 0; i < std::ssize(boxes); i += divide_up(std::ssize(boxes), 16) | 1) {
      if (boxes[i].side(0) > 0) sample.push_back(measure(boxes[i]));
    }
    std::ranges::nth_element(sample, sample.begin() + std::ssize(sample) / 2);
    return sample.empty() ? T(1) : sample[sample.size() / 2];
  };
  const T per_side = 1 / median_of([](const auto& box) { return box.longest_side(); });
  T middle[kRank];
  for (int axis = 0; axis < kRank; ++axis) middle[axis] = median_of([&](const auto& box) { return box.low[axis]; });

  std::vector<uint64_t> keys(boxes.size());
  for (size_t i = 0; i < boxes.size(); ++i) {
    const T size = boxes[i].longest_side() * per_side;
    uint64_t key = uint64_t(classes.of(int64_t(i))) << 44 | uint64_t((size > 4) + (size > 16) + (size > 64)) << 42;
    for (int axis = 0; axis < kRank; ++axis) {
      // A third of the range is far from the curve's longest jumps.
      const T cell =
          ((boxes[i].low[axis] + boxes[i].high[axis]) / 2 - middle[axis]) * per_side * kCellsPerSide + kCells / 3;
      key |= spread_bits<kRank>(uint32_t(int32_t(geometry::lesser(kCells - 1, geometry::greater(T(0), cell))))) << axis;
    }
    keys[i] = key;
  }
  return order_by_key(keys);
}

}  // namespace foveal::cpu
