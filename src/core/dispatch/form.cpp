#include "core/dispatch/form.h"

#include <ATen/ops/stack.h>

#include "core/dispatch/operator.h"

namespace foveal {
namespace {

std::vector<at::Tensor> directions_of(const Call& call) {
  return call.has(kDirections) ? call[kDirections].toTensor().unbind(0) : std::vector<at::Tensor>();
}

Call with_directions(const Call& call, const std::vector<at::Tensor>& directions) {
  if (directions.empty()) return call.with(kDirections, {});
  return call.with(kDirections, directions.size() == 1 ? directions[0].unsqueeze(0) : at::stack(directions));
}

class FormRules final : public Rules {
 public:
  FormRules(Form form, std::vector<Name> results) : Rules(std::move(results)), form_(std::move(form)) {}

  bool saves(Name name, const Wanted& wanted, const Values& produced) const override {
    if (name == kUnusedResult) return false;
    if (!is_factor(name)) return true;
    // A factor is read by the partial derivatives for all others, unless a result's gradient takes its place.
    const Wanted readers = form_.is_stepwise ? wanted.without(name).without(form_.coordinates) : wanted.without(name);
    return std::ranges::any_of(produced, [&](const Values::Entry& result) {
      return result.first != name && !dependencies(result.first, readers).empty();
    });
  }

  Values vjp(const Call& call, const Values& gradients, const Wanted& wanted) const override {
    Values total;
    for (const auto& [result, gradient] : gradients) {
      const Call paired = substitute(call, result, gradient);
      total.add(partials(paired, dependencies(result, wanted).without(kDirections)));
      if (wanted.has(kDirections)) total.add(partials_for_directions(paired, directions_of(call).size()));
    }
    return total;
  }

  Values jvp(const Call& call, const Values& tangents, const Wanted& wanted) const override {
    Values total;
    for (const auto& [argument, tangent] : tangents) {
      if (argument == kDirections) {
        const std::vector<at::Tensor> moves = tangent.toTensor().unbind(0);
        for (size_t i = 0; i < moves.size(); ++i) {
          std::vector<at::Tensor> directions = directions_of(call);
          directions[i] = moves[i];
          total.add(partials(with_directions(call, directions), wanted));
        }
      } else if (is_factor(argument) || (argument == form_.coordinates && !form_.is_stepwise)) {
        total.add(partials(substitute(call, argument, tangent), dependencies(argument, wanted)));
      }
    }
    return total;
  }

 private:
  bool is_factor(Name name) const { return std::ranges::count(form_.factors, name) > 0; }

  /// Those of `names` for which the mixed derivative with `name` is not zero: F is linear in each factor.
  Wanted dependencies(Name name, const Wanted& names) const { return is_factor(name) ? names.without(name) : names; }

  /// F's derivative for `name` along `value`, as a form of its own.
  Call substitute(const Call& call, Name name, const c10::IValue& value) const {
    if (is_factor(name)) return call.with(name, value);
    std::vector<at::Tensor> directions = directions_of(call);
    directions.push_back(value.toTensor());
    return with_directions(call, directions);
  }

  Values partials(const Call& call, const Wanted& wanted) const {
    if (wanted.empty()) return {};
    if (!form_.is_stepwise || !wanted.has(form_.coordinates)) return form_.partials(call, wanted);
    Values values = partials(call, wanted.without(form_.coordinates));
    const at::Tensor& coordinates = call[form_.coordinates].toTensor();
    values.set(form_.coordinates, coordinates.sub(coordinates));  // zero, but NaN where a coordinate is not finite
    return values;
  }

  /// For the first `count` directions. Each multiplies the coordinates' gradient of the form that lacks it.
  Values partials_for_directions(const Call& call, size_t count) const {
    std::vector<at::Tensor> gradients;
    for (size_t i = 0; i < count; ++i) {
      std::vector<at::Tensor> others = directions_of(call);
      others.erase(others.begin() + std::ptrdiff_t(i));
      gradients.push_back(partials(with_directions(call, others), {form_.coordinates})[form_.coordinates].toTensor());
    }
    Values values;
    if (count > 0) values.set(kDirections, at::stack(gradients));
    return values;
  }

  Form form_;
};

}  // namespace

std::shared_ptr<const Rules> rules_of(Form form, std::vector<Name> results) {
  return std::make_shared<FormRules>(std::move(form), std::move(results));
}

Values fused_partials(const char* forward, const char* backward, std::initializer_list<Name> arguments, Call call,
                      const Wanted& wanted) {
  Values values;
  if (wanted.has(kOutput)) values.set(kOutput, invoke(forward, call)[0]);
  if (wanted.without(kOutput).empty()) return values;
  c10::List<bool> mask;
  mask.reserve(arguments.size());
  for (const Name name : arguments) {
    mask.push_back(wanted.has(name));
    if (wanted.has(name) && !call.has(name)) call.set(name, call.layout(name).stand_in());
  }
  call.set("output_mask", mask);
  const torch::jit::Stack results = invoke(backward, call);
  for (size_t i = 0; i < arguments.size(); ++i) values.set(arguments.begin()[i], results[i]);
  return values;
}

}  // namespace foveal
