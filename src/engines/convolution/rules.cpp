#include "engines/convolution/rules.h"

#include "layer/autograd/form.h"

namespace foveal {
namespace {

/// The rules of the convolution's form, plus the bias term, `grad` times the bias, which involves no other factor.
class ConvolutionRules final : public Rules {
 public:
  ConvolutionRules(const char* forward, const char* backward, const std::vector<Name>& results) : Rules(results) {
    const auto partials = [=](Call&& call, const Wanted& wanted) {
      call.set("channels_last", call.keeps_channels_last(call.layout("input")));
      return fused_partials(forward, backward, {"input", "weight", "offset", "mask", "bias"}, std::move(call), wanted);
    };
    form_ = rules_of({{kOutput, "input", "weight", "mask"}, "offset", partials}, results);
  }

  bool saves(Name name, const Wanted& wanted, const Values& produced) const override {
    return name != "bias" && !wanted.without("bias").empty() && form_->saves(name, wanted.without("bias"), produced);
  }

  Values vjp(const Call& call, const Values& gradients, const Wanted& wanted) const override {
    Values total = form_->vjp(without_bias(call), in_form(call, gradients), in_form(call, wanted));
    total.add(bias_term(call, gradients, wanted));
    return total;
  }

  Values jvp(const Call& call, const Values& tangents, const Wanted& wanted) const override {
    Values total = form_->jvp(without_bias(call), in_form(call, tangents), in_form(call, wanted));
    total.add(bias_term(call, tangents, wanted));
    return total;
  }

 private:
  static Call without_bias(const Call& call) { return call.with("bias", {}); }

  static Wanted in_form(const Call& call, const Wanted& wanted) {
    return call["use_mask"].toBool() ? wanted.without("bias") : wanted.without("bias").without("mask");
  }

  static Values in_form(const Call& call, Values values) {
    values.set("bias", {});
    if (!call["use_mask"].toBool()) values.set("mask", {});
    return values;
  }

  /// The term is symmetric, so this serves both modes. It does not depend on the offsets, so a direction removes it.
  static Values bias_term(const Call& call, const Values& given, const Wanted& wanted) {
    Values values;
    if (!call.layouts(kDirections).empty() && call.layout(kDirections).sizes[0] != 0) return values;
    if (given.has(kOutput) && wanted.has("bias")) values.set("bias", sum_for_each_filter(given[kOutput].toTensor()));
    if (given.has("bias") && wanted.has(kOutput)) {
      const Layout& grad = call.layout(kOutput);
      at::Tensor bias = given["bias"].toTensor();
      for (size_t axis = 2; axis < grad.sizes.size(); ++axis) bias = bias.unsqueeze(1);
      values.set(kOutput, bias.expand_symint(grad.sizes).contiguous());
    }
    return values;
  }

  std::shared_ptr<const Rules> form_;
};

}  // namespace

std::shared_ptr<const Rules> deform_conv_rules(const char* forward, const char* backward,
                                               const std::vector<Name>& results) {
  return std::make_shared<ConvolutionRules>(forward, backward, results);
}

at::Tensor sum_for_each_filter(const at::Tensor& grad) {
  return grad.dim() == 4 ? grad.sum({0, 2, 3}) : grad.sum({0, 2, 3, 4});
}

}  // namespace foveal
