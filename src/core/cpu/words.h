// Vectors of 32-bit integers with as many lanes as a Vec<T>. They use the compiler's vector extension, which has every
// operator.
#pragma once

#include <cstring>

#include "core/cpu/simd.h"

namespace foveal::cpu::FOVEAL_ISA {

template <typename Lane, int kCount>
struct CompilerVector {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops this attribute from an alias
  typedef Lane Type __attribute__((vector_size(kCount * sizeof(Lane))));
};

template <typename T>
using Words = typename CompilerVector<int32_t, kLanes<T>>::Type;

template <typename To, typename From>
FOVEAL_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

/// The lanes must be whole numbers that fit.
template <typename T>
FOVEAL_INLINE Words<T> to_words(Vec<T> value) {
  return __builtin_convertvector(bit_cast<typename CompilerVector<T, kLanes<T>>::Type>(value), Words<T>);
}

FOVEAL_INLINE Vec<float> to_floats(Words<float> words) {
  return bit_cast<Vec<float>>(__builtin_convertvector(words, CompilerVector<float, kLanes<float>>::Type));
}

}  // namespace foveal::cpu::FOVEAL_ISA
