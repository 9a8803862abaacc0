// Tensors that carry their derivatives along any number of directions.
//
// Geometry that is a template over its number type runs on these too. That gives every order of a formula that is not
// linear, on any device, in PyTorch's own elementwise kernels.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <memory>

namespace foveal {

/// A jet of level 0 is a number or a tensor. One of a higher level is a pair of jets of lower levels: a base, and its
/// derivative along the direction that has the level's number.
class Jet {
 public:
  explicit Jet(double number = 0) : number_(number) {}
  explicit Jet(at::Tensor tensor) : tensor_(std::move(tensor)) {}
  Jet(int level, Jet base, Jet derivative);

  /// The two parts, for a level that is not below this jet's.
  const Jet& base(int level) const { return level == level_ ? parts_->first : *this; }
  const Jet& derivative(int level) const;

  /// The derivative along all of the first `order` directions, as a tensor of these sizes and options.
  at::Tensor mixed_derivative(int order, at::IntArrayRef sizes, const at::TensorOptions& options) const;
  /// Applies a linear map to every part. Those that are numbers must be zero, or stay as they are under it.
  Jet map(c10::function_ref<at::Tensor(const at::Tensor&)> function) const;

  friend Jet operator+(const Jet& a, const Jet& b);
  friend Jet operator-(const Jet& a, const Jet& b);
  friend Jet operator*(const Jet& a, const Jet& b);
  friend Jet operator/(const Jet& a, const Jet& b);
  friend Jet operator-(const Jet& a) { return a * Jet(-1); }

  // As in geometry/portable.h.
  friend Jet if_less(const Jet& a, const Jet& b, const Jet& then, const Jet& otherwise);
  friend Jet lesser(const Jet& a, const Jet& b) { return if_less(b, a, b, a); }
  friend Jet greater(const Jet& a, const Jet& b) { return if_less(a, b, b, a); }
  friend Jet magnitude(const Jet& a) { return greater(a, -a); }
  friend Jet multiply_add(const Jet& a, const Jet& b, const Jet& c) { return a * b + c; }
  friend Jet round_to_even(const Jet& a);
  friend Jet square_root(const Jet& a);
  friend Jet exponential(const Jet& a);
  friend void cos_and_sin(const Jet& radians, Jet& cos, Jet& sin);

 private:
  bool is_number() const { return level_ == 0 && !tensor_.defined(); }
  bool is_zero() const { return is_number() && number_ == 0; }
  const Jet& value() const { return level_ == 0 ? *this : parts_->first.value(); }
  at::Tensor as_tensor(const at::TensorOptions& options) const;
  static Jet select(const at::Tensor& condition, const Jet& then, const Jet& otherwise,
                    const at::TensorOptions& options);

  int level_ = 0;
  double number_ = 0;
  at::Tensor tensor_;
  std::shared_ptr<const std::pair<Jet, Jet>> parts_;
};

}  // namespace foveal
