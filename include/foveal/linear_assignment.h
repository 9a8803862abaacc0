#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

namespace foveal {

/// Pairs rows with columns at the least total cost.
///
/// `cost` is (..., N, M), and floating. Returns int64 (..., M): each column's row, or -1. +inf and NaN forbid a pair,
/// and then as many pairs as possible are made. With `counts`, (...), only so many first columns take part.
FOVEAL_API at::Tensor linear_assignment(const at::Tensor& cost, const at::Tensor& counts = {});

}  // namespace foveal
