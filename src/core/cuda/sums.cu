#include <algorithm>
#include <vector>

#include "core/cuda/variants.h"

namespace foveal::cuda {

namespace {

/// Rounds finished sums into the result.
template <typename T>
struct RoundSums : Kernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    const auto index = global_thread_index<int64_t>();
    if (index >= count) return;
    const bool is_exact = sums.phase != Phase::kAtomic;
    write_any<T>(
        result, index,
        is_exact ? T(static_cast<ExactSum*>(sums.data)[index].value()) : load(static_cast<T*>(sums.data) + index));
  }

  Sums sums;
  View result;
  int64_t count;
};

}  // namespace

void accumulate(Device device, std::span<const View> results,
                c10::function_ref<void(std::span<const Sums>)> add_terms) {
  const auto is_wanted = [](const View& result) { return result.data != nullptr; };
  const bool is_exact = services.is_deterministic() && std::any_of(results.begin(), results.end(), is_wanted);
  std::vector<Sums> sums(results.size());
  std::vector<Memory> buffers(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    sums[i].phase = is_exact ? Phase::kMeasure : Phase::kAtomic;
    if (!is_wanted(results[i])) continue;
    const int64_t own_bytes = bytes_of(results[i].element);
    const int64_t bytes = is_exact ? sizeof(ExactSum) : std::max<int64_t>(own_bytes, sizeof(float));
    if (bytes != own_bytes) buffers[i] = allocate_bytes(device, results[i].elements() * bytes);
    sums[i].data = buffers[i] ? buffers[i].get() : results[i].data;
    zero_bytes(device, sums[i].data, results[i].elements() * bytes);
  }
  add_terms(sums);
  if (is_exact) {
    for (Sums& own : sums) own.phase = Phase::kFixedPoint;
    add_terms(sums);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (!buffers[i]) continue;
    const int64_t count = results[i].elements();
    dispatch_compute_type(results[i].element, [&]<typename T>(T) {
      launch(device, blocks_for(count), RoundSums<T>{{}, sums[i], results[i], count});
    });
  }
}

}  // namespace foveal::cuda
