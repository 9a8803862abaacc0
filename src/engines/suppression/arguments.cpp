#include "engines/suppression/arguments.h"

#include <cstring>

#include "layer/tensors.h"

namespace foveal {

at::Tensor allocate_kept(const Checks& checks, const BoxFormat& format, const at::Tensor& dets,
                         const at::Tensor& scores, const std::optional<at::Tensor>& idxs,
                         const std::optional<c10::SymInt>& max_output) {
  // Classes gathered from an empty list have no second axis.
  if (idxs && dets.defined() && dets.dim() == 1 && dets.sym_numel() == 0)
    return allocate({0}, dets.options().dtype(at::kLong));
  checks.rank("boxes", dets, 2, "(K, 4), or as wide as its fmt");
  format.check(checks, "boxes", dets);
  const c10::SymInt count = dets.sym_size(0);
  const auto check_column = [&](const char* name, const at::Tensor& column) {
    checks.shape(name, column, {count});
    if (column.scalar_type() != at::kBool) checks.real(name, column);
    checks.same_device(name, column, "boxes", dets);
  };
  check_column("scores", scores);
  if (idxs) check_column("idxs", *idxs);
  if (max_output) checks.at_least("max_output", *max_output, 0);
  return allocate({max_output ? count.min(*max_output) : count}, dets.options().dtype(at::kLong));
}

at::Tensor class_numbers(const std::optional<at::Tensor>& idxs) {
  if (!idxs || !idxs->is_floating_point()) return packed(idxs, at::kLong);
  return packed(idxs, at::kDouble).add(0.0).view(at::kLong);  // adding zero turns -0 into +0
}

at::ScalarType ranking_type(const at::Tensor& scores) {
  return scores.is_floating_point() ? compute_type(scores) : at::kDouble;
}

at::Tensor shortened(const at::Tensor& result, int64_t length) {
  if (length == result.size(0)) return result;
  at::Tensor copy = allocate({length}, result.options());
  if (!copy.is_cpu()) return copy.copy_(result.narrow(0, 0, length));
  if (length > 0) std::memcpy(copy.data_ptr(), result.const_data_ptr(), copy.nbytes());  // which saves two dispatches
  return copy;
}

}  // namespace foveal
