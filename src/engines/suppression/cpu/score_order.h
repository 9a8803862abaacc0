#pragma once

#include <cstdint>
#include <vector>

#include "core/view.h"

namespace foveal::cpu {

/// The indices of a contiguous float32 or float64 vector, by falling value. NaN comes first; ties keep their order.
std::vector<int64_t> order_by_score(const View& scores);

/// By rising key.
std::vector<int64_t> order_by_key(const std::vector<uint64_t>& keys);

}  // namespace foveal::cpu
