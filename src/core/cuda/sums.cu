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

/// The same from float32 to 16 bits, with a 16-byte store for each thread.
template <typename Stored>
struct RoundVectors : Kernel {
  static constexpr int kCount = 8;

  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    const auto index = global_thread_index<int64_t>();
    if (index >= vectors) return;
    const Vector<float, 4> low = load(sums + 2 * index), high = load(sums + 2 * index + 1);
    float values[kCount];
    FOVEAL_DEVICE_UNROLL
    for (int k = 0; k < 4; ++k) values[k] = low.elements[k], values[4 + k] = high.elements[k];
    store(result + index, packed_as<Stored>(values));
  }

  const Vector<float, 4>* sums;
  Vector<Stored, kCount>* result;
  int64_t vectors;
};

void round_sums(Device device, const Sums& sums, const View& result) {
  const int64_t count = result.elements();
  const auto round_vectors = [&]<typename Stored>(Stored) {
    launch(device, blocks_for(count / 8),
           RoundVectors<Stored>{
               {}, static_cast<const Vector<float, 4>*>(sums.data), result.as<Vector<Stored, 8>>(), count / 8});
  };
  if (sums.phase == Phase::kAtomic && count % 8 == 0 && reinterpret_cast<uintptr_t>(result.data) % 16 == 0)
    return result.element == Element::kHalf ? round_vectors(c10::Half{}) : round_vectors(c10::BFloat16{});
  dispatch_compute_type(
      result.element, [&]<typename T>(T) { launch(device, blocks_for(count), RoundSums<T>{{}, sums, result, count}); });
}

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
    if (buffers[i]) round_sums(device, sums[i], results[i]);
  }
}

}  // namespace foveal::cuda
