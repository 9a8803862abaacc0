#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <optional>

namespace foveal {

/// Pairs rows with columns at the least total cost.
///
/// `cost` is (..., N, M), floating or integer. Returns int64 (..., M): each column's row, or -1. +inf and NaN forbid a
/// pair, and then as many pairs as possible are made. With `counts`, (...), only so many first columns take part. With
/// `cost_limit`, the sum of (cost - limit) over the pairs is least, so none costs more than the limit.
FOVEAL_API at::Tensor linear_assignment(const at::Tensor& cost, const at::Tensor& counts = {},
                                        std::optional<double> cost_limit = std::nullopt);

}  // namespace foveal
