#include "layer/autograd/jet.h"

#include <ATen/ops/rsub.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>

#include <cmath>

namespace foveal {

Jet::Jet(int level, Jet base, Jet derivative) {
  if (derivative.is_zero()) {
    *this = std::move(base);
    return;
  }
  level_ = level;
  parts_ = std::make_shared<const std::pair<Jet, Jet>>(std::move(base), std::move(derivative));
}

const Jet& Jet::derivative(int level) const {
  static const Jet zero;
  return level == level_ ? parts_->second : zero;
}

at::Tensor Jet::as_tensor(const at::TensorOptions& options) const {
  return is_number() ? at::scalar_tensor(number_, options) : tensor_;
}

at::Tensor Jet::mixed_derivative(int order, at::IntArrayRef sizes, const at::TensorOptions& options) const {
  return order == 0 ? as_tensor(options).expand(sizes) : derivative(order).mixed_derivative(order - 1, sizes, options);
}

Jet Jet::map(c10::function_ref<at::Tensor(const at::Tensor&)> function) const {
  if (level_ > 0) return {level_, base(level_).map(function), derivative(level_).map(function)};
  return is_number() ? *this : Jet(function(tensor_));
}

Jet operator+(const Jet& a, const Jet& b) {
  if (a.is_zero() || b.is_zero()) return a.is_zero() ? b : a;
  if (const int level = std::max(a.level_, b.level_)) {
    return {level, a.base(level) + b.base(level), a.derivative(level) + b.derivative(level)};
  }
  if (a.is_number()) return b.is_number() ? Jet(a.number_ + b.number_) : b + a;
  return Jet(b.is_number() ? a.tensor_.add(b.number_) : a.tensor_.add(b.tensor_));
}

Jet operator-(const Jet& a, const Jet& b) {
  if (b.is_number()) return a + Jet(-b.number_);
  if (const int level = std::max(a.level_, b.level_)) {
    return {level, a.base(level) - b.base(level), a.derivative(level) - b.derivative(level)};
  }
  return Jet(a.is_number() ? at::rsub(b.tensor_, a.number_) : a.tensor_.sub(b.tensor_));
}

Jet operator*(const Jet& a, const Jet& b) {
  if (a.is_zero() || b.is_zero()) return Jet();
  if (const int level = std::max(a.level_, b.level_)) {
    return {level, a.base(level) * b.base(level),
            a.derivative(level) * b.base(level) + a.base(level) * b.derivative(level)};
  }
  if (a.is_number()) return b.is_number() ? Jet(a.number_ * b.number_) : b * a;
  if (b.is_number()) return b.number_ == 1 ? a : Jet(a.tensor_.mul(b.number_));
  return Jet(a.tensor_.mul(b.tensor_));
}

Jet operator/(const Jet& a, const Jet& b) {
  if (a.is_zero()) return a;
  if (b.is_number()) return a * Jet(1 / b.number_);
  if (const int level = std::max(a.level_, b.level_)) {
    const Jet quotient = a.base(level) / b.base(level);
    return {level, quotient, (a.derivative(level) - quotient * b.derivative(level)) / b.base(level)};
  }
  return a.is_number() ? a * Jet(b.tensor_.reciprocal()) : Jet(a.tensor_.div(b.tensor_));
}

Jet Jet::select(const at::Tensor& condition, const Jet& then, const Jet& otherwise, const at::TensorOptions& options) {
  if (const int level = std::max(then.level_, otherwise.level_)) {
    return {level, select(condition, then.base(level), otherwise.base(level), options),
            select(condition, then.derivative(level), otherwise.derivative(level), options)};
  }
  if (then.is_zero() && otherwise.is_zero()) return then;
  return Jet(at::where(condition, then.as_tensor(options), otherwise.as_tensor(options)));
}

Jet select_less(const Jet& a, const Jet& b, const Jet& then, const Jet& otherwise) {
  const Jet &left = a.value(), &right = b.value();
  if (left.is_number() && right.is_number()) return left.number_ < right.number_ ? then : otherwise;
  if (left.is_number()) return Jet::select(right.tensor_.gt(left.number_), then, otherwise, right.tensor_.options());
  const at::Tensor condition = right.is_number() ? left.tensor_.lt(right.number_) : left.tensor_.lt(right.tensor_);
  return Jet::select(condition, then, otherwise, left.tensor_.options());
}

Jet round_to_even(const Jet& a) {
  const Jet& value = a.value();
  return value.is_number() ? Jet(std::rint(value.number_)) : Jet(value.tensor_.round());
}

Jet square_root(const Jet& a) {
  if (a.level_ == 0) return a.is_number() ? Jet(std::sqrt(a.number_)) : Jet(a.tensor_.sqrt());
  const Jet root = square_root(a.base(a.level_));
  return {a.level_, root, a.derivative(a.level_) / (root + root)};
}

Jet exponential(const Jet& a) {
  if (a.level_ == 0) return a.is_number() ? Jet(std::exp(a.number_)) : Jet(a.tensor_.exp());
  const Jet power = exponential(a.base(a.level_));
  return {a.level_, power, a.derivative(a.level_) * power};
}

Jet arc_tangent(const Jet& a) {
  if (a.level_ == 0) return a.is_number() ? Jet(std::atan(a.number_)) : Jet(a.tensor_.atan());
  const Jet& base = a.base(a.level_);
  return {a.level_, arc_tangent(base), a.derivative(a.level_) / (Jet(1) + base * base)};
}

void cos_and_sin(const Jet& radians, Jet& cos, Jet& sin) {
  const int level = radians.level_;
  if (level == 0) {
    cos = Jet(radians.tensor_.cos()), sin = Jet(radians.tensor_.sin());
    return;
  }
  Jet base_cos, base_sin;
  cos_and_sin(radians.base(level), base_cos, base_sin);
  cos = {level, base_cos, -base_sin * radians.derivative(level)};
  sin = {level, base_sin, base_cos * radians.derivative(level)};
}

}  // namespace foveal
