// Runs the bfloat16 routes on a processor that has neither AMX nor AVX512-BF16.
#pragma once

#include <atomic>
#include <bit>

#include "core/services.h"
#include "support.h"

namespace foveal::testing {

inline std::atomic<int64_t> plain_products = 0;

inline void plain_bfloat16_gemm(int64_t m, int64_t n, int64_t k, const uint16_t* a, int64_t lda, const uint32_t* b,
                                int64_t ldb, float* c, int64_t ldc, bool accumulates) {
  ++plain_products;
  EXPECT_EQ(k % 32, 0);
  const auto value = [](uint32_t bits) { return std::bit_cast<float>(bits << 16); };
  for (int64_t i = 0; i < m * n; ++i) {
    const int64_t row = i / n, column = i % n;
    float sum = accumulates ? c[row * ldc + column] : 0;
    for (int64_t j = 0; j < k; ++j) sum += value(a[row * lda + j]) * value(b[j / 2 * ldb + column] >> (j % 2 * 16));
    c[row * ldc + column] = sum;
  }
}

/// Compares a function and its gradients in bfloat16 with those in float32. The input number `coordinates` stays
/// float32.
inline void expect_bfloat16_products(const Function& function, const Tensors& point, size_t coordinates) {
  const auto results_in = [&](at::ScalarType type) {
    Tensors inputs;
    for (size_t i = 0; i < point.size(); ++i)
      inputs.push_back(point[i].to(at::kBFloat16).to(i == coordinates ? at::kFloat : type).requires_grad_());
    const at::Tensor result = function(inputs);
    const at::Tensor cotangent = at::arange(result.numel()).remainder(11).sub(4).view_as(result).to(type);
    Tensors all = torch::autograd::grad({result}, inputs, {cotangent});
    all.push_back(result);
    return all;
  };
  const Services original = services;
  services.multiplies_bfloat16 = [] { return true; };
  services.bfloat16_gemm = plain_bfloat16_gemm;
  plain_products = 0;
  const Tensors actual = results_in(at::kBFloat16);
  services = original;
  EXPECT_GT(plain_products, 0);
  const Tensors expected = results_in(at::kFloat);
  for (size_t i = 0; i < actual.size(); ++i) {
    const at::Tensor error = (actual[i].to(at::kFloat) - expected[i]).abs().max() / expected[i].abs().max();
    EXPECT_LT(error.item<double>(), 8e-3) << "result " << i;
  }
}

}  // namespace foveal::testing
