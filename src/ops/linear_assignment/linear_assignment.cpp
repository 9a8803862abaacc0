#include <foveal/linear_assignment.h>

#include "layer/checks.h"
#include "layer/launch.h"
#include "layer/operator.h"
#include "layer/tensors.h"
#include "ops/linear_assignment/job.h"

namespace foveal {
namespace ops::linear_assignment {

using at::Tensor;

Tensor assign(const Tensor& cost, const std::optional<Tensor>& counts, std::optional<double> cost_limit) {
  const Checks checks("linear_assignment");
  checks.rank("cost", cost, cost.defined() ? std::max<int64_t>(cost.dim(), 2) : 2, "(..., N, M)");
  checks.real("cost", cost);
  const double limit = cost_limit.value_or(INFINITY);
  checks.that(limit > -INFINITY, "cost_limit must be a number above -inf, but is ", limit);
  c10::SymDimVector sizes(cost.sym_sizes().slice(0, cost.dim() - 2));
  if (counts && counts->defined()) {
    checks.shape("counts", *counts, sizes);
    checks.integer("counts", *counts);
    checks.same_device("counts", *counts, "cost", cost);
  }
  sizes.push_back(cost.sym_size(-1));
  Tensor rows = allocate(sizes, cost.options().dtype(at::kLong));
  if (!needs_values(rows)) return rows;

  const int64_t columns = cost.size(-1), problems = rows.numel() / columns;
  checks.that(std::max(cost.size(-2), columns) < 1 << 30,
              "cost must have fewer than 2^30 rows and columns, but has the shape ", cost.sizes());
  const Tensor numbers = packed(counts, at::kLong);
  const int64_t* own_counts = numbers.defined() ? numbers.const_data_ptr<int64_t>() : nullptr;
  for (int64_t i = 0; own_counts != nullptr && is_checked_on_host(cost) && i < problems; ++i) {
    checks.that(own_counts[i] >= 0 && own_counts[i] <= columns, "counts must be in [0, ", columns, "], but holds ",
                own_counts[i]);
  }
  if (cost.numel() == 0) return rows.fill_(-1);
  const at::ScalarType type = cost.element_size() < 4 || cost.scalar_type() == at::kFloat ? at::kFloat : at::kDouble;
  const bool copies = cost.scalar_type() != type || (cost.dim() > 3 && is_expanded(cost));
  const int64_t bytes = copies ? cost.numel() * int64_t(c10::elementSize(type)) : 0;
  for_each_part({cost, numbers, rows}, cost.dim() - 2, bytes, [&](at::TensorList part) {
    const Tensor tables = converted(part[0], type).reshape({-1, cost.size(-2), columns});
    launch(cost.device(),
           AssignmentJob{view_of(tables), part[1].defined() ? part[1].const_data_ptr<int64_t>() : nullptr, limit,
                         part[2].data_ptr<int64_t>()});
  });
  return rows;
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  define<assign>(library,
                 {.schema = "linear_assignment(Tensor cost, Tensor? counts=None, float? cost_limit=None) -> Tensor",
                  .has_constant_results = true});
}

}  // namespace ops::linear_assignment

at::Tensor linear_assignment(const at::Tensor& cost, const at::Tensor& counts, std::optional<double> cost_limit) {
  return invoke_for_tensor("foveal::linear_assignment", cost, counts.defined() ? c10::IValue(counts) : c10::IValue(),
                           cost_limit);
}

}  // namespace foveal
