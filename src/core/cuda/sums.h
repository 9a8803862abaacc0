// Accumulators that many threads add to atomically.
//
// Floating-point atomics are not deterministic, because the order of additions varies. In deterministic mode a kernel
// runs twice. The first pass finds each sum's largest exponent and number of terms. The second adds the terms in fixed
// point, at a scale chosen from those two.
#pragma once

#include <c10/util/FunctionRef.h>
#include <span>

#include "core/backend.h"
#include "core/cuda/atomics.h"
#include "core/view.h"

namespace foveal::cuda {

enum class Phase : uint8_t { kAtomic, kMeasure, kFixedPoint };

/// A fixed-point accumulator. It must be zero-initialised.
struct ExactSum {
  static constexpr int kExponentBias = 2048;
  static constexpr unsigned kPlusInfinity = 1, kMinusInfinity = 2;  // NaN is both

  /// The log2 of the fixed-point scale. Every term is below 2^exponent, so the scaled sum fits in 63 bits.
  FOVEAL_PORTABLE int shift() const {
    int bits = 0;
    std::frexp(double(terms), &bits);
    return 62 - bits - (biased_exponent - kExponentBias);
  }

  FOVEAL_PORTABLE double value() const {
    if (infinities == kPlusInfinity) return INFINITY;
    if (infinities != 0) return infinities == kMinusInfinity ? -INFINITY : NAN;
    return std::ldexp(double(int64_t(scaled)), -shift());
  }

  unsigned long long scaled, terms;
  int biased_exponent;
  unsigned infinities;
};

struct Sums {
  FOVEAL_PORTABLE bool is_wanted() const { return data != nullptr; }

  template <typename T>
  FOVEAL_PORTABLE void add(int64_t offset, T term) const {
    if (term == 0) return;
    if (phase == Phase::kAtomic) return void(atomic_add(static_cast<T*>(data) + offset, term));
    add_exactly(static_cast<ExactSum*>(data)[offset], term, phase);
  }

  /// Not inlined, because kernels add in many places.
  C10_HOST_DEVICE C10_NOINLINE static void add_exactly(ExactSum& sum, double term, Phase phase) {
    if (!std::isfinite(term)) {
      atomic_or(&sum.infinities, (term < 0 ? 0 : ExactSum::kPlusInfinity) | (term > 0 ? 0 : ExactSum::kMinusInfinity));
    } else if (phase == Phase::kMeasure) {
      int exponent = 0;
      std::frexp(term, &exponent);
      atomic_max(&sum.biased_exponent, exponent + ExactSum::kExponentBias);
      atomic_add(&sum.terms, 1ULL);
    } else {
      atomic_add(&sum.scaled, static_cast<unsigned long long>(std::llrint(std::ldexp(term, sum.shift()))));
    }
  }

  void* data = nullptr;  // laid out as the result, in its compute type or as ExactSum
  Phase phase = Phase::kAtomic;
};

/// Zeroes an accumulator for each dense result, calls `add_terms` once per phase, and rounds the sums into the results.
/// A result without data is skipped.
FOVEAL_BACKEND_API void accumulate(Device device, std::span<const View> results,
                                   c10::function_ref<void(std::span<const Sums>)> add_terms);

}  // namespace foveal::cuda
