#pragma once

#include <array>
#include <optional>

#include "engines/attention/job.h"
#include "layer/checks.h"

namespace foveal {

/// The tensors of a checked call. The pixels, the queries and a query's samples may each span several axes.
/// AttentionJob gives the flattened shapes.
struct AttentionCall {
  /// `job` returns the job without its tensors. It is called only if there is work.
  at::Tensor forward(c10::SymIntArrayRef sizes, c10::function_ref<AttentionJob()> job) const;
  std::tuple<at::Tensor, at::Tensor, at::Tensor> backward(const at::Tensor& grad, const c10::List<bool>& output_mask,
                                                          c10::function_ref<AttentionJob()> job) const;

  const at::Tensor &value, &locations, &weights;
  const std::optional<at::Tensor>& directions;
  int64_t head_axis;  // of the weights; the queries' axes lie between it and the batch
};

}  // namespace foveal
