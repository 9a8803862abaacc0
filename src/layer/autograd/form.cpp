#include "layer/autograd/form.h"

#include <ATen/ops/stack.h>

#include "layer/operator.h"

namespace foveal {
namespace {

std::vector<at::Tensor> unstacked(const c10::IValue& stack) {
  return stack.isNone() ? std::vector<at::Tensor>() : stack.toTensor().unbind(0);
}

c10::IValue stacked(const std::vector<at::Tensor>& tensors) {
  if (tensors.empty()) return {};
  return tensors.size() == 1 ? tensors[0].unsqueeze(0) : at::stack(tensors);
}

class FormRules final : public Rules {
 public:
  FormRules(Form form, std::vector<Name> results) : Rules(std::move(results)), form_(std::move(form)) {
    coordinate_arguments_.push_back({form_.coordinates, kDirections});
    if (!form_.other_coordinates.empty()) coordinate_arguments_.push_back({form_.other_coordinates, kOtherDirections});
  }

  bool saves(Name name, const Wanted& wanted, const Values& produced) const override {
    if (name == kUnusedResult) return false;
    if (!is_factor(name)) return true;
    // The partial derivatives for all other arguments read this factor, unless an output's gradient replaces it.
    const Wanted readers =
        form_.is_piecewise_constant ? wanted.without(name).without(form_.coordinates) : wanted.without(name);
    return std::ranges::any_of(produced, [&](const Values::Entry& result) {
      return result.first != name && !dependencies(result.first, readers).empty();
    });
  }

  Values vjp(const Call& call, const Values& gradients, const Wanted& wanted) const override {
    Values total;
    const Wanted arguments = wanted.without(kDirections).without(kOtherDirections);
    for (const auto& [result, gradient] : gradients) {
      Call paired = substitute(call, result, gradient);
      if (wanted.has(kDirections) || wanted.has(kOtherDirections)) {
        total.add(partials_for_directions(paired, unstacked(call[kDirections]).size(), wanted));
      }
      total.add(partials(std::move(paired), dependencies(result, arguments)));
    }
    return total;
  }

  Values jvp(const Call& call, const Values& tangents, const Wanted& wanted) const override {
    Values total;
    for (const auto& [argument, tangent] : tangents) {
      const auto* moved = std::ranges::find(coordinate_arguments_, argument, &CoordinateArgument::directions);
      if (moved != coordinate_arguments_.end()) {
        const std::vector<at::Tensor> moves = unstacked(tangent);
        for (size_t i = 0; i < moves.size(); ++i) {
          total.add(partials(substitute(without_direction(call, i), moved->coordinates, moves[i]), wanted));
        }
      } else if (is_factor(argument) || (is_coordinates(argument) && !form_.is_piecewise_constant)) {
        total.add(partials(substitute(call, argument, tangent), dependencies(argument, wanted)));
      }
    }
    return total;
  }

 private:
  /// A tensor of coordinates, and the stack of its directions.
  struct CoordinateArgument {
    Name coordinates, directions;
  };

  bool is_factor(Name name) const { return std::ranges::count(form_.factors, name) > 0; }
  bool is_coordinates(Name name) const {
    return std::ranges::count(coordinate_arguments_, name, &CoordinateArgument::coordinates) > 0;
  }

  /// The subset of `names` whose mixed derivative with `name` can be nonzero. F is linear in each factor.
  Wanted dependencies(Name name, const Wanted& names) const { return is_factor(name) ? names.without(name) : names; }

  /// Differentiates F with respect to `name` along `value`. That replaces a factor, or appends a direction.
  Call substitute(Call call, Name name, const c10::IValue& value) const {
    if (is_factor(name)) {
      call.set(name, value);
      if (name == "input" && !form_.fill.empty()) call.set(form_.fill, {});
      return call;
    }
    for (const CoordinateArgument& moving : coordinate_arguments_) {
      std::vector<at::Tensor> directions = unstacked(call[moving.directions]);
      const bool moves = moving.coordinates == name;
      directions.push_back(moves ? value.toTensor() : Layout(call[moving.coordinates].toTensor()).expanded_zeros());
      call.set(moving.directions, stacked(directions));
    }
    return call;
  }

  Call without_direction(Call call, size_t index) const {
    for (const CoordinateArgument& moving : coordinate_arguments_) {
      std::vector<at::Tensor> directions = unstacked(call[moving.directions]);
      directions.erase(directions.begin() + std::ptrdiff_t(index));
      call.set(moving.directions, stacked(directions));
    }
    return call;
  }

  Values partials(Call&& call, const Wanted& wanted) const {
    if (wanted.empty()) return {};
    if (!form_.is_piecewise_constant || !wanted.has(form_.coordinates)) return form_.partials(std::move(call), wanted);
    const at::Tensor coordinates = call[form_.coordinates].toTensor();
    Values values = partials(std::move(call), wanted.without(form_.coordinates));
    values.set(form_.coordinates, coordinates.sub(coordinates));  // zero, but NaN where a coordinate is not finite
    return values;
  }

  /// The gradients for the first `count` directions. F is linear in each, so its gradient is the coordinates' gradient
  /// of the form without that direction.
  Values partials_for_directions(const Call& call, size_t count, const Wanted& wanted) const {
    Wanted coordinates;
    for (const CoordinateArgument& moving : coordinate_arguments_) {
      if (wanted.has(moving.directions)) coordinates.add(moving.coordinates);
    }
    std::vector<Values> derivatives(count);
    for (size_t i = 0; i < count; ++i) derivatives[i] = partials(without_direction(call, i), coordinates);
    Values values;
    for (const CoordinateArgument& moving : coordinate_arguments_) {
      if (!wanted.has(moving.directions)) continue;
      values.set(
          moving.directions,
          stacked(c10::fmap(derivatives, [&](const Values& own) { return own[moving.coordinates].toTensor(); })));
    }
    return values;
  }

  Form form_;
  c10::SmallVector<CoordinateArgument, 2> coordinate_arguments_;
};

}  // namespace

std::shared_ptr<const Rules> rules_of(Form form, std::vector<Name> results) {
  return std::make_shared<FormRules>(std::move(form), std::move(results));
}

Values fused_partials(const char* forward, const char* backward, std::initializer_list<Name> arguments, Call&& call,
                      const Wanted& wanted) {
  Values values;
  if (wanted.has(kOutput)) values.set(kOutput, invoke(forward, call)[0]);
  if (wanted.without(kOutput).empty()) return values;
  c10::List<bool> mask;
  mask.reserve(arguments.size());
  for (const Name name : arguments) {
    mask.push_back(wanted.has(name));
    if (wanted.has(name) && !call.has(name)) call.set(name, call.layout(name).expanded_zeros());
  }
  call.set("output_mask", mask);
  const torch::jit::Stack results = invoke(backward, call);
  for (size_t i = 0; i < arguments.size(); ++i) values.set(arguments.begin()[i], results[i]);
  return values;
}

}  // namespace foveal
