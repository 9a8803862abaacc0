#pragma once

#include <cstdint>
#include <vector>

#include "core/view.h"

namespace foveal::cpu {

/// A stable descending argsort of `scores`, (K), which is contiguous float32 or float64. NaN comes first.
std::vector<int64_t> order_by_score(const View& scores);

/// A stable ascending argsort.
std::vector<int64_t> order_by_key(const std::vector<uint64_t>& keys);

}  // namespace foveal::cpu
