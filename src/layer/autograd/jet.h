// Nested dual numbers over tensors: forward-mode differentiation along any number of directions.
//
// Geometry code is templated on its scalar type, so it also runs on jets. That gives derivatives of any order for a
// nonlinear formula, on any device, using ATen's elementwise kernels.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <memory>

namespace foveal {

/// A jet of level 0 is a scalar or a tensor. A jet of level n is a dual number made of two lower-level jets: the primal
/// (`base`) and its tangent along direction n.
class Jet {
 public:
  explicit Jet(double number = 0) : number_(number) {}
  explicit Jet(at::Tensor tensor) : tensor_(std::move(tensor)) {}
  Jet(int level, Jet base, Jet derivative);

  /// The primal and the tangent at `level`, which must be at least this jet's level.
  const Jet& base(int level) const { return level == level_ ? parts_->first : *this; }
  const Jet& derivative(int level) const;

  /// The derivative along all of the first `order` directions, as a tensor of these sizes and options.
  at::Tensor mixed_derivative(int order, at::IntArrayRef sizes, const at::TensorOptions& options) const;
  /// Applies a linear map to every tensor component. Scalar components are skipped, so they must be zero or invariant
  /// under the map.
  Jet map(c10::function_ref<at::Tensor(const at::Tensor&)> function) const;

  friend Jet operator+(const Jet& a, const Jet& b);
  friend Jet operator-(const Jet& a, const Jet& b);
  friend Jet operator*(const Jet& a, const Jet& b);
  friend Jet operator/(const Jet& a, const Jet& b);
  friend Jet operator-(const Jet& a) { return a * Jet(-1); }

  // As in geometry/portable.h.
  friend Jet select_less(const Jet& a, const Jet& b, const Jet& then, const Jet& otherwise);
  friend Jet lesser(const Jet& a, const Jet& b) { return select_less(b, a, b, a); }
  friend Jet greater(const Jet& a, const Jet& b) { return select_less(a, b, b, a); }
  friend Jet magnitude(const Jet& a) { return greater(a, -a); }
  friend Jet multiply_add(const Jet& a, const Jet& b, const Jet& c) { return a * b + c; }
  friend Jet detached(const Jet& a) { return a.value(); }
  friend Jet arc_tangent(const Jet& a);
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
