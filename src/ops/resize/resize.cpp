#include <foveal/resize.h>

#include <ATen/ops/zeros.h>

#include "engines/separable/splines.h"
#include "layer/checks.h"
#include "layer/launch.h"
#include "layer/operator.h"
#include "layer/tensors.h"
#include "ops/resize/interpolate.h"

namespace foveal {
namespace ops::resize {

using at::Tensor;
using geometry::ResizeMode;
using Result = SeparableJob::Result;
using MaybeScales = std::optional<at::ArrayRef<double>>;

ResizeMode mode_named(const Checks& checks, std::string_view name) {
  constexpr std::pair<std::string_view, ResizeMode> kModes[] = {{"bilinear", ResizeMode::kLinear},
                                                                {"nearest", ResizeMode::kNearest},
                                                                {"nearest-exact", ResizeMode::kNearestExact},
                                                                {"trilinear", ResizeMode::kLinear},
                                                                {"bicubic", ResizeMode::kCubic},
                                                                {"area", ResizeMode::kArea},
                                                                {"label", ResizeMode::kLabel},
                                                                {"spline", ResizeMode::kSpline}};
  const auto* found = std::ranges::find(kModes, name, [](const auto& own) { return own.first; });
  checks.that(found != std::end(kModes), "mode must be one of 'nearest', 'nearest-exact', 'bilinear', 'trilinear', ",
              "'bicubic', 'area', 'label' and 'spline', but is '", name, "'");
  return found->second;
}

/// A checked call. `given` is the input, or for a backward pass the gradient, and `size` is that of what is made.
class Resizing {
 public:
  Resizing(const Checks& checks, const char* name, const Tensor& given, c10::SymIntArrayRef size, std::string_view mode,
           bool align_corners, bool antialias, MaybeScales scales = {}, bool pixelwise = false)
      : given_(given),
        size_(size),
        scales_(scales.value_or(at::ArrayRef<double>())),
        axis_{1, 1, mode_named(checks, mode), align_corners, antialias} {
    checks.that(size.size() == 2 || size.size() == 3, "size must be (H, W) or (D, H, W), but is ", size);
    checks.rank(name, given, std::ssize(size) + 2,
                size.size() == 2 ? "(N, C, H, W) for two sizes" : "(N, C, D, H, W) for three sizes");
    checks.map_extents(name, given.sym_sizes().slice(2));
    for (const c10::SymInt& extent : size)
      checks.that(extent.sym_ge(1).sym_and(extent.maybe_as_int().value_or(0) < INT32_MAX),
                  "size must be in [1, 2^31 - 1), but is ", size);
    checks.that(mode != "trilinear" || size.size() == 3, "mode must be 'bilinear' for two sizes, but is 'trilinear'");
    const bool is_filter = axis_.mode == ResizeMode::kLinear || axis_.mode == ResizeMode::kCubic;
    checks.that(!antialias || is_filter,
                "antialias must be false unless the mode is linear or bicubic, but the mode is '", mode, "'");
    checks.that(!align_corners || is_filter || axis_.mode >= ResizeMode::kSpline,
                "align_corners must be false in the nearest and area modes, but the mode is '", mode, "'");
    checks.that(scales_.empty() || (scales_.size() == size.size() && axis_.mode < ResizeMode::kArea &&
                                    std::ranges::all_of(
                                        scales_, [](double own) { return own == 0 || (own > 1e-9 && own < 1e9); })),
                "scales must hold a factor or 0 for each size, in a mode of interpolate other than 'area', but is ",
                scales_);
    if (!at::isIntegralType(given.scalar_type(), /*includeBool=*/true)) checks.floating(name, given);
    checks.that(copies() || given.is_floating_point() || is_integer_picture(given.scalar_type()), name,
                " must be floating, uint8, int16 or uint16 unless the mode is nearest or label, but is ",
                given.scalar_type());
    axis_.is_pixelwise = pixelwise;
  }

  bool copies() const { return axis_.mode <= ResizeMode::kNearestExact || axis_.mode == ResizeMode::kLabel; }
  bool is_label() const { return axis_.mode == ResizeMode::kLabel; }

  Tensor allocate_result(at::ScalarType type, std::optional<bool> channels_last = {}) const {
    c10::SymDimVector sizes(given_.sym_sizes().slice(0, 2));
    sizes.append(size_.begin(), size_.end());
    return allocate(sizes, given_.options().dtype(type), channels_last.value_or(is_channels_last(given_)));
  }

  void forward(const Tensor& output, Result result, double threshold = 0) const {
    const bool is_spline = axis_.mode == ResizeMode::kSpline;
    const Tensor input = is_spline ? kSpline.coefficients(given_) : given_;
    SeparableJob job{volume_view_of(input), volume_view_of(output), {}, result, threshold, view_of(given_).element};
    job.saturates_rows = axis_.mode == ResizeMode::kCubic && given_.scalar_type() == at::kByte;
    run(job, given_, output);
  }

  void backward(const Tensor& for_input) const {
    const bool is_spline = axis_.mode == ResizeMode::kSpline;
    const Tensor sums = is_spline ? kSpline.allocate_for(for_input) : for_input;
    run({.input = volume_view_of(given_), .output = volume_view_of(sums), .tables = {}, .is_transposed = true},
        for_input, given_);
    if (is_spline) kSpline.pull_back(sums, for_input);
  }

 private:
  static constexpr Spline kSpline{geometry::Padding::kBorder, geometry::ResizeAxis::kSplineMargin};

  /// Makes the tables that lead from a map like `from` to one like `to`, and launches.
  void run(SeparableJob job, const Tensor& from, const Tensor& to) const {
    TablesJob tables{};
    int64_t words = 0;
    for (int64_t axis = 0, last = from.dim() - 1; axis < 3; ++axis) {
      geometry::ResizeAxis& own = tables.axes[axis] = axis_;
      if (axis < std::ssize(size_)) own.from = int32_t(from.size(last - axis)), own.to = int32_t(to.size(last - axis));
      if (axis >= std::ssize(size_) && !is_label()) own.mode = ResizeMode::kLinear;
      if (axis < std::ssize(scales_)) own.factor = scales_[scales_.size() - 1 - axis];
      own.is_wide = from.scalar_type() == at::kDouble, own.is_picture = !from.is_floating_point();
      own.is_pixelwise = axis_.is_pixelwise || (size_.size() == 2 && to.size(2) + to.size(3) <= 128);
      own.fuses = cpu_instruction_set() != std::string_view("baseline");
      tables.tables[axis] = {own.to, own.most_taps(), nullptr, nullptr, nullptr};
      words += int64_t{own.to} * (own.most_taps() + int64_t{2});
    }
    const Tensor memory = allocate({words}, from.options().dtype(at::kDouble));
    double* next = memory.data_ptr<double>();
    for (AxisTable& table : tables.tables) {
      table.taps = reinterpret_cast<geometry::TapRange*>(std::exchange(next, next + table.size));
      table.nearest = reinterpret_cast<int32_t*>(std::exchange(next, next + table.size));
      table.weights = std::exchange(next, next + int64_t{table.size} * table.width);
    }
    launch(from.device(), tables);
    std::ranges::copy(tables.tables, job.tables);
    launch(from.device(), job);
  }

  const Tensor& given_;
  c10::SymIntArrayRef size_;
  at::ArrayRef<double> scales_;
  geometry::ResizeAxis axis_;  // what all axes share
};

Tensor forward(const Tensor& input, c10::SymIntArrayRef size, std::string_view mode, bool align_corners, bool antialias,
               MaybeScales scales, bool pixelwise, std::optional<bool> channels_last) {
  const Resizing resizing(Checks("resize"), "input", input, size, mode, align_corners, antialias, scales, pixelwise);
  Tensor output = resizing.allocate_result(input.scalar_type(), channels_last);
  if (needs_values(output))
    resizing.forward(output, resizing.is_label() ? Result::kLabels
                             : resizing.copies() ? Result::kCopies
                                                 : Result::kSums);
  return output;
}

Tensor backward(const Tensor& grad, c10::SymIntArrayRef input_size, std::string_view mode, bool align_corners,
                bool antialias, MaybeScales scales, bool pixelwise, std::optional<bool> channels_last) {
  const Checks checks("resize_backward");
  const Resizing resizing(checks, "grad", grad, input_size, mode, align_corners, antialias, scales, pixelwise);
  checks.floating("grad", grad);
  Tensor for_input = resizing.allocate_result(grad.scalar_type(), channels_last);
  if (needs_values(for_input)) resizing.is_label() ? void(for_input.zero_()) : resizing.backward(for_input);
  return for_input;
}

/// Copies are not fused with a comparison. For each image, `finish` turns them into its part of the result.
template <typename Finish>
void compare_copies(const Tensor& input, c10::SymIntArrayRef size, std::string_view mode, bool align_corners,
                    const Finish& finish) {
  for (int64_t image = 0; image < input.size(0); ++image)
    finish(image, forward(input.narrow(0, image, 1), size, mode, align_corners, false, {}, false, {})[0]);
}

Tensor above(const Tensor& input, c10::SymIntArrayRef size, double threshold, std::string_view mode, bool align_corners,
             bool antialias) {
  const Resizing resizing(Checks("resize"), "input", input, size, mode, align_corners, antialias);
  Tensor output = resizing.allocate_result(at::kBool);
  if (!needs_values(output)) return output;
  if (resizing.is_label()) {
    compare_copies(input, size, mode, align_corners, [&](int64_t image, const Tensor& labels) {
      output[image].copy_(labels.to(at::kDouble).gt(threshold));
    });
  } else if (resizing.copies()) {
    const Tensor flags = (input.is_floating_point() ? input : converted(input, at::kDouble)).gt(threshold);
    return forward(flags, size, mode, false, false, {}, false, is_channels_last(input));
  } else {
    // torch compares in the tensor's type.
    const bool is_narrow = at::isReducedFloatingType(input.scalar_type());
    const double rounded = input.scalar_type() == at::kHalf ? double(c10::Half(float(threshold)))
                                                            : double(c10::BFloat16(float(threshold)));
    resizing.forward(output, Result::kAbove, is_narrow ? rounded : threshold);
  }
  return output;
}

Tensor best_class(const Tensor& input, c10::SymIntArrayRef size, std::string_view mode, bool align_corners,
                  bool antialias) {
  const Checks checks("resize");
  const Resizing resizing(checks, "input", input, size, mode, align_corners, antialias);
  checks.that(input.sym_size(1).sym_ge(1).sym_and(input.sym_size(1).maybe_as_int().value_or(0) <= 1 << 24),
              "input must have 1 to 2^24 channels for argmax, but has ", input.sym_size(1));
  c10::SymDimVector sizes{input.sym_size(0)};
  sizes.append(size.begin(), size.end());
  Tensor output = allocate(sizes, input.options().dtype(at::kLong));
  if (!needs_values(output)) return output;
  const auto comparable = [](const Tensor& own) {
    return own.is_floating_point() || own.is_signed() ? own : converted(own, at::kLong);
  };
  if (resizing.is_label()) {
    compare_copies(input, size, mode, align_corners,
                   [&](int64_t image, const Tensor& labels) { output[image].copy_(comparable(labels).argmax(0)); });
  } else if (resizing.copies()) {
    Resizing(checks, "input", comparable(input).argmax(1, /*keepdim=*/true), size, mode, false, false)
        .forward(output.unsqueeze(1), Result::kCopies);
  } else {
    resizing.forward(output.unsqueeze(1), Result::kBestClass);
  }
  return output;
}

/// Both operators are linear, and each is the other's transpose.
class LinearRules final : public Rules {
 public:
  LinearRules(Name argument, Name result) : Rules({result}), argument_(argument), result_(result) {}

  bool saves(Name /*name*/, const Wanted& /*wanted*/, const Values& /*produced*/) const override { return false; }
  Values vjp(const Call& call, const Values& gradients, const Wanted& /*wanted*/) const override {
    return map(call, result_, argument_, gradients);
  }
  Values jvp(const Call& call, const Values& tangents, const Wanted& /*wanted*/) const override {
    return map(call, argument_, result_, tangents);
  }

 private:
  static Values map(Call call, Name from, Name to, const Values& values) {
    Values mapped;
    if (!values.has(from)) return mapped;
    const Layout& layout = call.layout(to);
    if (to == kOutput && call["mode"].toStringView() == "label") {
      mapped.set(to, at::zeros_symint(layout.sizes, layout.options));
      return mapped;
    }
    call.set(to == kOutput ? "size" : "input_size", c10::SymIntArrayRef(layout.sizes).slice(2));
    call.set("channels_last", layout.channels_last);
    call.set(from, values[from]);
    mapped.set(to, invoke(to == kOutput ? "foveal::resize" : "foveal::resize_backward", call)[0]);
    return mapped;
  }

  Name argument_, result_;
};

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  offer_for_interpolate();
  define<forward>(
      library,
      {"resize(Tensor input, SymInt[] size, str mode='bilinear', bool align_corners=False, bool antialias=False, "
       "float[]? scales=None, bool pixelwise=False, bool? channels_last=None) -> Tensor",
       std::make_shared<LinearRules>("input", kOutput)});
  define<backward>(
      library, {"resize_backward(Tensor grad, SymInt[] input_size, str mode='bilinear', bool align_corners=False, "
                "bool antialias=False, float[]? scales=None, bool pixelwise=False, bool? channels_last=None) -> Tensor",
                std::make_shared<LinearRules>(kOutput, "input")});
  define<above>(library,
                {.schema = "resize_threshold(Tensor input, SymInt[] size, float threshold, str mode='bilinear', "
                           "bool align_corners=False, bool antialias=False) -> Tensor",
                 .has_constant_results = true});
  define<best_class>(
      library, {.schema = "resize_argmax(Tensor input, SymInt[] size, str mode='bilinear', bool align_corners=False, "
                          "bool antialias=False) -> Tensor",
                .has_constant_results = true});
}

}  // namespace ops::resize

at::Tensor resize(const at::Tensor& input, at::IntArrayRef size, std::string_view mode, bool align_corners,
                  bool antialias) {
  return invoke_for_tensor("foveal::resize", input, size, mode, align_corners, antialias);
}

at::Tensor resize_backward(const at::Tensor& grad, at::IntArrayRef input_size, std::string_view mode,
                           bool align_corners, bool antialias) {
  return invoke_for_tensor("foveal::resize_backward", grad, input_size, mode, align_corners, antialias);
}

at::Tensor resize_threshold(const at::Tensor& input, at::IntArrayRef size, double threshold, std::string_view mode,
                            bool align_corners, bool antialias) {
  return invoke_for_tensor("foveal::resize_threshold", input, size, threshold, mode, align_corners, antialias);
}

at::Tensor resize_argmax(const at::Tensor& input, at::IntArrayRef size, std::string_view mode, bool align_corners,
                         bool antialias) {
  return invoke_for_tensor("foveal::resize_argmax", input, size, mode, align_corners, antialias);
}

}  // namespace foveal
