#pragma once

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/functional.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <vector>

#include "cuda/launch.h"

namespace foveal::cuda {

/// For handing a floating view back to PyTorch.
inline at::Tensor tensor_of(const View& view, c10::Device device) {
  constexpr at::ScalarType kTypes[] = {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16};
  const auto rank = size_t(view.rank);
  return at::from_blob(view.data, {view.size, rank}, {view.stride, rank},
                       at::device(device).dtype(kTypes[int(view.element)]));
}

/// The phases that a kernel which adds to sums has to go through.
inline std::vector<Phase> phases_of_sums() {
  if (at::globalContext().deterministicAlgorithms()) return {Phase::kMeasure, Phase::kFixedPoint};
  return {Phase::kAtomic};
}

/// The memory behind Sums, for a dense result. A result without data is not wanted.
template <typename T>
class Accumulator {
 public:
  Accumulator(const View& result, c10::Device device, Phase last_phase) : result_(result), device_(device) {
    if (result.data == nullptr) return;
    sums_ = {result.data, last_phase};
    const at::Tensor tensor = tensor_of(result, device);
    count_ = tensor.numel();
    if (last_phase == Phase::kAtomic && result.element == kElementOf<T>) {
      tensor.zero_();
      return;
    }
    const auto bytes = int64_t(last_phase == Phase::kAtomic ? sizeof(T) : sizeof(ExactSum));
    memory_ = at::zeros({count_ * bytes}, at::device(device).dtype(at::kByte));
    sums_.data = memory_.data_ptr();
  }

  Sums<T> in(Phase phase) const { return {sums_.data, phase}; }

  void finish() const {
    if (memory_.defined()) launch_threads(device_, count_, RoundSums<T>{sums_, result_});
  }

 private:
  View result_;
  c10::Device device_;
  Sums<T> sums_;
  int64_t count_ = 0;
  at::Tensor memory_;
};

/// Sums into `results`: calls `launch(sums, is_last_phase)` for each phase, with a Sums<T> for each result.
template <typename T, typename Launch>
void accumulate(c10::Device device, const std::vector<View>& results, const Launch& launch) {
  std::vector<Phase> phases = phases_of_sums();
  if (std::ranges::all_of(results, [](const View& result) { return result.data == nullptr; }))
    phases = {Phase::kAtomic};
  std::vector<Accumulator<T>> accumulators;
  accumulators.reserve(results.size());
  for (const View& result : results) accumulators.emplace_back(result, device, phases.back());
  for (const Phase phase : phases) {
    launch(c10::fmap(accumulators, [&](const Accumulator<T>& accumulator) { return accumulator.in(phase); }),
           phase == phases.back());
  }
  for (const Accumulator<T>& accumulator : accumulators) accumulator.finish();
}

}  // namespace foveal::cuda
