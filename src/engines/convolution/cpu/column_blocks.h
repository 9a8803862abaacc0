#pragma once

#include <algorithm>
#include <vector>

#include "core/cpu/simd.h"
#include "core/portable/tasks.h"
#include "core/routes.h"
#include "engines/convolution/job.h"

namespace foveal::cpu::FOVEAL_ISA {

/// A block of rows of the im2col matrix, ordered [channel][step], where a *step* is a kernel position. Its channels are
/// whole offset groups, or a part of one.
struct ColumnBlock {
  int64_t rows() const { return channels.size() * steps.size(); }

  Range channels, steps, offset_groups;
};

/// Splits the im2col matrix into blocks of about `rows` rows. Blocks with the same offset group and steps are
/// consecutive.
template <typename T>
std::vector<ColumnBlock> column_blocks(const DeformConvJob& job, int64_t rows) {
  const int64_t channels = job.input.size[1], per_group = channels / job.offset_groups, window = job.window();
  if (takes_route(Route::kSmallColumnBlocks, /*is_preferred=*/false)) rows = 1;
  // A block has at least one vector of channels. The kernel window is split too only if the block would be far too
  // large.
  const int64_t steps = std::min(window, std::max<int64_t>(4 * rows / kLanes<T>, 3));
  const int64_t most_channels = std::max<int64_t>(rows / steps / kLanes<T>, 1) * kLanes<T>;
  const int64_t groups_at_once = std::max<int64_t>(most_channels / per_group, 1);
  std::vector<ColumnBlock> blocks;
  for (int64_t step = 0; step < window; step += steps) {
    for (int64_t group = 0; group < job.offset_groups; group += groups_at_once) {
      const Range groups{group, std::min(group + groups_at_once, job.offset_groups)};
      for (int64_t first = groups.begin * per_group; first < groups.end * per_group; first += most_channels) {
        blocks.push_back({{first, std::min(first + most_channels, groups.end * per_group)},
                          {step, std::min(step + steps, window)},
                          groups});
      }
    }
  }
  return blocks;
}

}  // namespace foveal::cpu::FOVEAL_ISA
