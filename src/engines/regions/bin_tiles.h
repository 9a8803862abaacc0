// The CPU tap tables grow with the pooled height and width, so a very large output is processed in tiles of bins.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>

#include "core/routes.h"
#include "engines/regions/level.h"
#include "layer/tensors.h"

namespace foveal {

/// Calls `visit(BinTile)` for each tile of `samples`, (K, C, PH, PW). There is usually just one tile.
template <typename Visit>
void for_each_tile(const at::Tensor& samples, const Visit& visit) {
  const int64_t rows = samples.size(2), columns = samples.size(3);
  int64_t side = INT64_MAX / 2;
  if (is_checked_on_host(samples)) side = takes_route(Route::kSmallTiles, /*is_preferred=*/false) ? 2 : 1 << 13;
  for (int64_t row = 0; row < rows; row += side) {
    for (int64_t column = 0; column < columns; column += side)
      visit(BinTile{{column, row}, {std::min(side, columns - column), std::min(side, rows - row)}, {columns, rows}});
  }
}

}  // namespace foveal
