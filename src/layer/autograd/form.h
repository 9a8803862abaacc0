// The derivative rules of every sampling operator, to every order.
//
// The inner product of an operator's output with a cotangent `grad` is a scalar,
//
//     F(grad, input, ...; coordinates)[directions],
//
// which is multilinear in `grad` and the other *factors*. It has been differentiated along each of `directions`, a
// stack of tangents of the coordinates that is usually empty. The operator and its backward operators are the partial
// derivatives of F: the gather for `grad`, the scatter for `input`, and the contraction for the coordinates. The vjp or
// jvp of any of them is again a partial derivative of F, with a factor replaced or a direction added. So the set is
// closed under differentiation, and a family of operators only has to say how to call them.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "layer/autograd/rules.h"

namespace foveal {

inline constexpr Name kDirections = "directions";
inline constexpr Name kOtherDirections = "other_directions";
/// The name for an integer result that no derivative reads.
inline constexpr Name kUnusedResult = "unused";

struct Form {
  /// The arguments in which F is linear, kOutput among them.
  std::vector<Name> factors;
  Name coordinates;
  /// Calls the family's operators to compute the wanted partial derivatives. A factor's data may be missing from `call`
  /// if only its own derivative is wanted. Its layout is always present.
  std::function<Values(Call&& call, const Wanted& wanted)> partials;
  /// Whether F is piecewise constant in the coordinates. Then `partials` is never asked for their derivative.
  bool is_piecewise_constant = false;
  /// An optional second coordinate tensor. Its tangents are in kOtherDirections, one for each direction.
  Name other_coordinates = {};
  /// The argument that holds the padding value of "input". It is dropped when a gradient or tangent replaces "input".
  Name fill = {};
};

/// The rules of an operator that returns the partial derivatives named by `results`, and perhaps integer tensors.
std::shared_ptr<const Rules> rules_of(Form form, std::vector<Name> results);

/// Implements `partials` with a forward operator and one fused backward operator, which returns the gradients of
/// `arguments` selected by an "output_mask".
Values fused_partials(const char* forward, const char* backward, std::initializer_list<Name> arguments, Call&& call,
                      const Wanted& wanted);

}  // namespace foveal
