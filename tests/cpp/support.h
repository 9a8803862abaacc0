#pragma once

#include <ATen/ATen.h>
#include <foveal/foveal.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>

#include <functional>
#include <string>
#include <vector>

namespace foveal::testing {

inline ::testing::AssertionResult is_close(const at::Tensor& actual, const at::Tensor& expected, double error = 1e-9) {
  if (actual.sizes() == expected.sizes() &&
      at::allclose(actual.to(at::kDouble), expected.to(at::kDouble), error, error)) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << actual << "\nis not\n" << expected;
}

inline ::testing::AssertionResult is_refused(const std::function<void()>& call, const std::string& words) {
  try {
    call();
  } catch (const c10::Error& error) {
    if (error.msg().find(words) != std::string::npos) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "the message is: " << error.msg();
  }
  return ::testing::AssertionFailure() << "the call was accepted";
}

inline at::Tensor rows_of(int64_t columns, const std::vector<double>& values) {
  return at::tensor(values, at::kDouble).view({-1, columns});
}

using Tensors = std::vector<at::Tensor>;
using Function = std::function<at::Tensor(const Tensors&)>;

/// Compares derivatives up to `order` with central differences, along a random direction in each input.
inline void expect_derivatives(const Function& function, const Tensors& point, int order = 2) {
  constexpr double kStep = 1e-6;
  Tensors inputs;
  for (const at::Tensor& value : point) inputs.push_back(value.detach().requires_grad_());
  const at::Tensor weights = at::randn_like(function(inputs));
  // The sine makes second derivatives of linear operators non-zero.
  const auto loss = [&](const Tensors& at) { return (function(at).sin() * weights).sum(); };
  const auto gradient = [&](const Tensors& at) { return torch::autograd::grad({loss(at)}, at, {}, true, true); };

  const Tensors slopes = gradient(inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const at::Tensor direction = at::randn_like(inputs[i]);
    Tensors ahead = inputs, behind = inputs;
    ahead[i] = inputs[i] + kStep * direction;
    behind[i] = inputs[i] - kStep * direction;
    EXPECT_TRUE(is_close((slopes[i] * direction).sum(), (loss(ahead) - loss(behind)) / (2 * kStep), 1e-5))
        << "input " << i << ", with " << order - 1 << " orders to go";
  }
  if (order == 1) return;
  expect_derivatives(
      [&](const Tensors& at) {
        Tensors flat;
        for (const at::Tensor& slope : gradient(at)) flat.push_back(slope.flatten());
        return at::cat(flat) / 10;
      },
      point, order - 1);
}

/// For the tests of the public C++ interface.
class Operators : public ::testing::Test {
 protected:
  void SetUp() override { at::manual_seed(0); }

  static at::Tensor random(at::IntArrayRef sizes) { return at::randn(sizes, at::kDouble); }
  /// A map whose value is its column.
  static at::Tensor ramp() { return at::arange(8, at::kDouble).expand({1, 1, 8, 8}); }
  static at::Tensor boxes() { return rows_of(5, {0, 0.7, 1.3, 5.1, 4.6, 1, -1.4, 2.2, 3.3, 7.9}); }
};

}  // namespace foveal::testing
