#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "core/portable/tasks.h"
#include "engines/suppression/cpu/classes.h"
#include "engines/suppression/portable/score_order.h"
#include "geometry/overlap.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Moves bit i to bit i * kRank, for a Morton code.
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

/// Sort keys: class, then size, then Morton code. The Morton grid is centred on the median box of `members`, and scaled
/// to it. Boxes outside the grid share one key for each direction in which they lie.
template <typename T, int kRank>
std::vector<uint64_t> spatial_keys(std::span<const geometry::Bounds<T, kRank>> boxes, const Classes& classes,
                                   std::span<const int64_t> members) {
  constexpr int kCurveBits = 36;
  constexpr T kCells = 1 << kCurveBits / kRank, kCellsPerSide = 2;
  const auto median_of = [&](const auto& measure) {
    std::vector<T> sample;
    for (int64_t i = 0; i < std::ssize(members); i += divide_up(std::ssize(members), 16) | 1) {
      if (boxes[members[i]].side(0) > 0) sample.push_back(measure(boxes[members[i]]));
    }
    std::ranges::nth_element(sample, sample.begin() + std::ssize(sample) / 2);
    return sample.empty() ? T(1) : sample[sample.size() / 2];
  };
  const T per_side = 1 / median_of([](const auto& box) { return box.longest_side(); });
  T middle[kRank];
  for (int axis = 0; axis < kRank; ++axis) middle[axis] = median_of([&](const auto& box) { return box.low[axis]; });

  std::vector<uint64_t> keys(members.size());
  for (size_t i = 0; i < members.size(); ++i) {
    const geometry::Bounds<T, kRank>& box = boxes[members[i]];
    uint64_t curve = 0, direction = 0;
    for (int axis = 0; axis < kRank; ++axis) {
      // The offset of a third keeps the median box away from the Z-order curve's largest discontinuities.
      const T cell = ((box.low[axis] + box.high[axis]) / 2 - middle[axis]) * per_side * kCellsPerSide + kCells / 3;
      const int beyond = cell >= 0 ? (cell < kCells ? 0 : 1) : 2;
      direction = direction << 2 | beyond;
      curve |= spread_bits<kRank>(beyond == 0 ? uint32_t(int32_t(cell)) : 0) << axis;
    }
    const T size = box.longest_side() * per_side;
    const auto tier = uint64_t((size > 4) + (size > 16) + (size > 64));
    keys[i] = uint64_t(classes.of(members[i])) << (kCurveBits + 8) |
              (direction != 0 ? direction << (kCurveBits + 2) : tier << kCurveBits | curve);
  }
  return keys;
}

/// Sorts `members` by their keys. A long run of equal keys is a distant or differently scaled cluster, and is sorted
/// recursively on a grid of its own.
template <typename T, int kRank>
void sort_spatially(std::span<const geometry::Bounds<T, kRank>> boxes, const Classes& classes,
                    std::span<int64_t> members, int levels_left) {
  constexpr size_t kMaxEqualKeys = 128;
  const std::vector<uint64_t> keys = spatial_keys<T, kRank>(boxes, classes, members);
  const std::vector<int64_t> order = order_by_key(keys), unsorted(members.begin(), members.end());
  for (size_t i = 0; i < order.size(); ++i) members[i] = unsorted[order[i]];
  for (size_t begin = 0, end = 0; levels_left > 0 && begin < order.size(); begin = end) {
    while (end < order.size() && keys[order[end]] == keys[order[begin]]) ++end;
    if (end - begin > kMaxEqualKeys && end - begin < order.size())
      sort_spatially<T, kRank>(boxes, classes, members.subspan(begin, end - begin), levels_left - 1);
  }
}

/// A permutation in which adjacent boxes tend to have the same class, similar sizes and nearby centres.
template <typename T, int kRank>
std::vector<int64_t> spatial_order(std::span<const geometry::Bounds<T, kRank>> boxes, const Classes& classes) {
  std::vector<int64_t> order(boxes.size());
  std::iota(order.begin(), order.end(), 0);
  sort_spatially<T, kRank>(boxes, classes, order, /*levels_left=*/32);
  return order;
}

}  // namespace foveal::cpu::FOVEAL_ISA
