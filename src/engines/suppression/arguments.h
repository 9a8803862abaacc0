// What the operators that suppress one list of boxes have in common.
#pragma once

#include <optional>

#include "engines/boxes/formats.h"

namespace foveal {

/// Checks the arguments, and returns room for the int64 indices of the most boxes that can be kept.
at::Tensor allocate_kept(const Checks& checks, const BoxFormat& format, const at::Tensor& dets,
                         const at::Tensor& scores, const std::optional<at::Tensor>& idxs,
                         const std::optional<c10::SymInt>& max_output);

/// Classes as contiguous int64, or undefined. Detectors often keep them in a floating column, where any two distinct
/// values are two classes.
at::Tensor class_numbers(const std::optional<at::Tensor>& idxs);

/// The type in which scores are compared.
at::ScalarType ranking_type(const at::Tensor& scores);

/// The first entries of a result, in storage of their own: torch.save() would write the unused rest too.
at::Tensor shortened(const at::Tensor& result, int64_t length);

}  // namespace foveal
