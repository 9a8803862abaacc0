#pragma once

#include <array>
#include <optional>

#include "core/dispatch/checks.h"
#include "engines/attention/job.h"

namespace foveal {

/// The three tensors of a checked call, with any number of axes for the pixels, the queries and a query's samples.
struct AttentionCall {
  /// `job` gives all of a job but its tensors, and is called only if there is work.
  at::Tensor forward(c10::SymIntArrayRef sizes, c10::function_ref<AttentionJob()> job) const;
  std::tuple<at::Tensor, at::Tensor, at::Tensor> backward(const at::Tensor& grad, const c10::List<bool>& output_mask,
                                                          c10::function_ref<AttentionJob()> job) const;

  const at::Tensor &value, &locations, &weights;
  const std::optional<at::Tensor>& directions;
  int64_t head_axis;  // of the weights; the queries' axes lie between it and the batch
};

}  // namespace foveal
