// Sums that many threads add to. This is the one place with atomics.
//
// Floating-point atomics give other bits in another order. For deterministic results a kernel runs twice: first to find
// each sum's largest term and the number of terms, then to add them as integers on a scale that suits both.
#pragma once

#include "cuda/threads/common.h"

namespace foveal::cuda {

// NOLINTBEGIN(readability-identifier-naming): the device's own names
#ifndef __CUDA_ARCH__
// On the host, threads run one after the other.
template <typename T>
void atomicAdd(T* place, T value) {
  *place += value;
}

inline void atomicMax(int* place, int value) {
  *place = geometry::greater(*place, value);
}

inline void atomicOr(unsigned* place, unsigned value) {
  *place |= value;
}
#endif
// NOLINTEND(readability-identifier-naming)

enum class Phase : uint8_t { kAtomic, kMeasure, kFixedPoint };

/// Starts as zeros.
struct ExactSum {
  static constexpr int kExponentBias = 2048;
  static constexpr unsigned kPlusInfinity = 1, kMinusInfinity = 2;  // NaN is both

  /// Every term is below 2^exponent, so this many doublings leave room for all of them in 63 bits.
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

template <typename T>
struct Sums {
  FOVEAL_PORTABLE bool is_wanted() const { return data != nullptr; }

  FOVEAL_PORTABLE void add(int64_t offset, T term) const {
    if (term == 0) return;
    if (phase == Phase::kAtomic) return static_cast<void>(atomicAdd(static_cast<T*>(data) + offset, term));
    add_exactly(static_cast<ExactSum*>(data)[offset], term, phase);
  }

  /// Not inlined, because kernels add in many places.
  C10_HOST_DEVICE C10_NOINLINE static void add_exactly(ExactSum& sum, T term, Phase phase) {
    if (!std::isfinite(term)) {
      atomicOr(&sum.infinities, (term < 0 ? 0 : ExactSum::kPlusInfinity) | (term > 0 ? 0 : ExactSum::kMinusInfinity));
    } else if (phase == Phase::kMeasure) {
      int exponent = 0;
      std::frexp(term, &exponent);
      atomicMax(&sum.biased_exponent, exponent + ExactSum::kExponentBias);
      atomicAdd(&sum.terms, 1ULL);
    } else {
      atomicAdd(&sum.scaled, static_cast<unsigned long long>(std::llrint(std::ldexp(double(term), sum.shift()))));
    }
  }

  void* data = nullptr;  // laid out as the result
  Phase phase = Phase::kAtomic;
};

/// Rounds finished sums into the result.
template <typename T>
struct RoundSums {
  FOVEAL_PORTABLE void operator()(int64_t index) const {
    const bool is_exact = sums.phase != Phase::kAtomic;
    write<T>(result, index,
             is_exact ? T(static_cast<ExactSum*>(sums.data)[index].value()) : static_cast<T*>(sums.data)[index]);
  }

  Sums<T> sums;
  View result;
};

}  // namespace foveal::cuda
