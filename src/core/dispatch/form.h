// The derivative rules of every sampling operator, to every order.
//
// Pair an operator's result with a tensor `grad` of its shape, and the outcome is one number,
//
//     F(grad, input, ...; coordinates)[directions],
//
// which is linear in `grad` and each other factor, and has been differentiated along each of `directions` (a stack of
// tensors shaped like the coordinates; usually there is none). The operator and its backward operators are the partial
// derivatives of F: for `grad` it is the gather, for `input` the scatter, for the coordinates the contraction. Pairing
// one of those with a tensor gives F again, with a factor replaced or a direction added. So they are closed under
// differentiation, and a family of operators only has to say how to call them.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/dispatch/rules.h"

namespace foveal {

inline constexpr Name kDirections = "directions";
inline constexpr Name kOtherDirections = "other_directions";
/// The name for an integer result that no derivative reads.
inline constexpr Name kUnusedResult = "unused";

struct Form {
  /// The arguments in which F is linear, kOutput among them.
  std::vector<Name> factors;
  Name coordinates;
  /// Calls the family's operators for the wanted partial derivatives. A factor may be absent from the call if the only
  /// one wanted is its own; its layout is always there.
  std::function<Values(Call&& call, const Wanted& wanted)> partials;
  /// Whether F is piecewise constant in the coordinates. Then `partials` is never asked for their derivative.
  bool is_stepwise = false;
  /// A second tensor of coordinates, if there is one. Every direction then has a part for it, in kOtherDirections.
  Name other_coordinates = {};
  /// An argument that stands for the part of the factor "input" beyond its edges. It goes when that factor is replaced.
  Name fill = {};
};

/// The rules of an operator that returns the partial derivatives named by `results`, and perhaps integer tensors.
std::shared_ptr<const Rules> rules_of(Form form, std::vector<Name> results);

/// `partials` for a family of two operators: the forward one, and a backward one that returns the derivatives for
/// `arguments` under an "output_mask".
Values fused_partials(const char* forward, const char* backward, std::initializer_list<Name> arguments, Call&& call,
                      const Wanted& wanted);

}  // namespace foveal
