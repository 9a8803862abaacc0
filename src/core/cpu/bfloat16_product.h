// Matrix products on AMX or AVX512-BF16. Their operands are rounded to bfloat16, and their sums are float32.
#pragma once

#include "core/cpu/matrix.h"
#include "core/cpu/words.h"
#include "core/portable/memory.h"
#include "core/portable/tasks.h"

namespace foveal::cpu::FOVEAL_ISA {

/// One thread's operands of c = a * b, where a is (rows, depth) and b is (depth, columns). Set b first.
class Bfloat16Product {
 public:
  /// The depth of an AMX tile.
  static constexpr int64_t kStep = 32;

  static bool serves(Element element) { return element == Element::kBFloat16 && services.multiplies_bfloat16(); }

  /// `depth` and `columns` are whole numbers of vectors. The depth is padded with zeros to whole steps.
  void set_b(int64_t depth, int64_t columns, Matrix<float> b) {
    depth_ = depth, padded_depth_ = round_up(depth, kStep), columns_ = columns;
    uint32_t* next = pairs_.reserve(padded_depth_ / 2 * columns);
    for (const float* row = b.data; row != b.data + depth * b.stride; row += 2 * b.stride) {
      for (int64_t i = 0; i < columns; i += kLanes<float>, next += kLanes<float>) {
        const Bits pairs = rounded(row + i) >> 16 | (rounded(row + b.stride + i) & 0xFFFF0000);
        std::memcpy(next, &pairs, sizeof(pairs));
      }
    }
    std::fill_n(next, (padded_depth_ - depth) / 2 * columns, 0);
  }

  /// Returns an a whose rows are `row_at(0)`, `row_at(1)` and so on. It is valid until the next call.
  template <typename RowAt>
  Matrix<uint16_t> round_a(int64_t rows, const RowAt& row_at) {
    using Halves = CompilerVector<uint16_t, kLanes<float>>::Type;
    const int64_t depth = depth_, stride = padded_depth_;
    uint16_t* next = rows_.reserve(rows * stride);
    for (int64_t row = 0; row < rows; ++row, next += stride) {
      const float* values = row_at(row);
      for (int64_t i = 0; i < depth; i += kLanes<float>) {
        const auto halves = __builtin_convertvector(rounded(values + i) >> 16, Halves);
        std::memcpy(next + i, &halves, sizeof(halves));
      }
      std::fill(next + depth, next + stride, 0);
    }
    return {rows_.data(), stride};
  }

  /// c = a * b, or c += a * b. The depth must be whole steps, unless `a` comes from round_a().
  void multiply(int64_t rows, Matrix<uint16_t> a, Matrix<float> c, bool adds) const {
    services.bfloat16_gemm(rows, columns_, padded_depth_, a.data, a.stride, pairs_.data(), columns_, c.data, c.stride,
                           adds);
  }

 private:
  using Bits = CompilerVector<uint32_t, kLanes<float>>::Type;

  /// Rounds to even, into the high half of each word.
  FOVEAL_INLINE static Bits rounded(const float* values) {
    const auto bits = bit_cast<Bits>(load<float>(values));
    const auto is_nan = Words<float>(bits & 0x7FFFFFFF) > 0x7F800000;
    return is_nan ? bits | 0x00400000 : bits + 0x7FFF + (bits >> 16 & 1);
  }

  int64_t depth_ = 0, padded_depth_ = 0, columns_ = 0;
  Buffer<uint32_t> pairs_;  // [depth / 2][column]
  Buffer<uint16_t> rows_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
