// Argument handling shared by nms, batched_nms and soft_nms.
#pragma once

#include <optional>

#include "engines/boxes/formats.h"

namespace foveal {

/// Checks `dets`, (K, k), `scores`, (K), and `idxs`, (K). Allocates the int64 output indices at their largest size.
at::Tensor allocate_kept(const Checks& checks, const BoxFormat& format, const at::Tensor& dets,
                         const at::Tensor& scores, const std::optional<at::Tensor>& idxs,
                         const std::optional<c10::SymInt>& max_output);

/// Returns the class labels as contiguous int64, or undefined. Detectors often store labels as floats. Those are
/// bit-cast, so distinct values stay distinct classes.
at::Tensor class_numbers(const std::optional<at::Tensor>& idxs);

/// The type in which scores are compared.
at::ScalarType ranking_type(const at::Tensor& scores);

/// Returns the first `length` entries in their own storage. With a view, torch.save() would write the unused tail too.
at::Tensor shortened(const at::Tensor& result, int64_t length);

}  // namespace foveal
