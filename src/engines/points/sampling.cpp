#include "engines/points/sampling.h"

#include <ATen/ops/zeros.h>

#include <cmath>
#include <utility>

#include "layer/finite.h"
#include "layer/launch.h"
#include "layer/tensors.h"

namespace foveal {

using at::Tensor;

Sampling::Sampling(const Checks& checks, const Tensor& input, int64_t mode, int64_t padding, geometry::Units units,
                   MaybeFill fill, const std::optional<Tensor>& directions)
    : checks(checks), input(input), directions(directions), fill_(fill.value_or(at::ArrayRef<double>())) {
  checks.rank("input", input, input.defined() && input.dim() == 5 ? 5 : 4, "(N, C, H, W) or (N, C, D, H, W)");
  checks.map_extents("input", input.sym_sizes().slice(2));
  checks.that(mode >= 0 && mode <= kSplineMode,
              "interpolation_mode must be 0 (bilinear), 1 (nearest), 2 (bicubic), 3 (label) or 4 (spline), but is ",
              mode);
  checks.that(padding >= 0 && padding <= 4,
              "padding_mode must be 0 (zeros), 1 (border), 2 (reflection), 3 (circular) or 4 (mirror), but is ",
              padding);
  check_type(mode);
  if (fill_.size() > 1) {
    checks.that(input.sym_size(1).sym_eq(std::ssize(fill_)), "fill must be one number or one for each of the ",
                input.sym_size(1), " channels, but holds ", fill_.size());
  }
  for (const double value : fill_) {
    checks.that(input.is_floating_point() || !std::isnan(value), "fill must be a number for an input of ",
                input.scalar_type(), ", but is NaN");
  }
  constexpr int kWidths[] = {2, 1, 4, 2, 4};
  options_ = {kWidths[mode], geometry::Padding(padding), units, mode == kSplineMode};
  if (options_.is_spline && options_.padding <= geometry::Padding::kBorder) options_.margin = Spline::kWideMargin;
  if (mode == kLabelMode) options_.vote = Interpolation::Vote::kExact;
}

void Sampling::check_type(int64_t mode) const {
  if (directions && directions->defined()) return checks.floating("input", input);
  const bool is_whole = at::isIntegralType(input.scalar_type(), /*includeBool=*/true);
  if (!is_whole) return checks.picture("input", input);
  checks.that(mode == kNearestMode || mode == kLabelMode || is_integer_picture(input.scalar_type()),
              "input must be floating, uint8, int16 or uint16 unless the mode is nearest or label, but is ",
              input.scalar_type());
}

void Sampling::average_subsamples() {
  checks.that(options_.width > 1,
              "antialias must be false in nearest mode, whose labels a mean would mix, but is true");
  checks.that(!options_.is_spline && options_.vote == Interpolation::Vote::kNone,
              "antialias must be false in the label and spline modes, but is true");
  averages_ = true;
}

void Sampling::read_grid(const char* name, const Tensor& points, bool is_flow) {
  constexpr const char* kShapes[2][2] = {{"(N, H, W, 2) for an image", "(N, D, H, W, 3) for a volume"},
                                         {"(N, 2, H, W) for an image", "(N, 3, D, H, W) for a volume"}};
  checks.rank(name, points, rank() + 2, kShapes[is_flow ? 1 : 0][rank() - 2]);
  c10::SymDimVector sizes(points.sym_sizes());
  checks.that((is_flow ? sizes[1] : sizes.back()).sym_eq(rank()), name, " must have the shape ",
              kShapes[is_flow ? 1 : 0][rank() - 2], ", but has ", points.sym_sizes());
  if (input.sym_size(0).maybe_as_int() != 1) sizes.front() = input.sym_size(0);  // one image serves any number
  checks.shape(name, points, sizes);
  checks.real(name, points);
  checks.same_device(name, points, "input", input);
  checks.directions(directions, name, points);
  set_points(sizes[0], c10::SymIntArrayRef(sizes).slice(is_flow ? 2 : 1, rank()));
  grid_ = &points;
  is_flow_ = is_flow;
}

void Sampling::set_points(const c10::SymInt& entries, c10::SymIntArrayRef sizes) {
  sample_sizes = {entries, input.sym_size(1)};
  sample_sizes.append(sizes.begin(), sizes.end());
}

Tensor Sampling::allocate_samples(bool contiguous) const {
  return allocate(sample_sizes, input.options(), keeps_channels_last(input, contiguous));
}

std::array<Tensor, 2> Sampling::allocate_gradients(const Tensor& grad, const Tensor& coordinates,
                                                   const c10::List<bool>& output_mask,
                                                   std::optional<bool> channels_last) const {
  checks.floating("input", input);
  checks.shape("grad", grad, sample_sizes);
  checks.same_device_and_dtype("grad", grad, "input", input);
  checks.output_mask(output_mask, 2);
  std::array<Tensor, 2> gradients;
  if (output_mask[0]) {
    gradients[0] =
        allocate_map_gradient(input.sym_sizes(), grad, channels_last ? *channels_last : is_channels_last(input));
  }
  if (output_mask[1]) gradients[1] = allocate(coordinates.sym_sizes(), input.options().dtype(compute_type(input)));
  return gradients;
}

Fill Sampling::fill_for_job() {
  const bool shows = options_.padding == geometry::Padding::kZeros;
  if (!shows || std::ranges::all_of(fill_, [](double value) { return value == 0; })) return {};
  if (!is_integer_picture(input.scalar_type())) return Fill::from(fill_);
  clamped_fill_.assign(fill_.begin(), fill_.end());
  dispatch_pixel_type<float>(view_of(input).element, [&]<typename Stored>(Stored) {
    using Limits = std::numeric_limits<Stored>;
    for (double& value : clamped_fill_) value = std::clamp(value, double(Limits::lowest()), double(Limits::max()));
  });
  return Fill::from(clamped_fill_);
}

Spline Sampling::spline() const {
  const bool is_mirror =
      options_.padding == geometry::Padding::kReflection && options_.units == geometry::Units::kCentres;
  return {is_mirror ? geometry::Padding::kMirror : options_.padding, options_.margin};
}

void Sampling::run(const Tensor& samples, at::TensorList gradients,
                   c10::function_ref<void(const PointsJob&)> launch_job) {
  PointsJob job{!gradients.empty(), options_, view_of(input), view_of(samples)};
  job.order = directions && directions->defined() ? directions->size(0) : 0;
  job.fill = fill_for_job();
  job.averages = averages_;
  job.contracts = job.is_backward && gradients[1].defined();
  if (options_.vote != Interpolation::Vote::kNone && (job.is_backward || job.order > 0))
    return fill_with_zeros(job.is_backward ? gradients : at::TensorList(samples));
  Tensor coefficients, sums = job.is_backward ? gradients[0] : Tensor();
  if (options_.is_spline) {
    if (sums.defined()) sums = spline().allocate_for(input);
    // A scatter alone reads no pixels, and needs only their sizes.
    coefficients = job.is_backward && !job.contracts
                       ? sums
                       : spline().coefficients(input, clamped_fill_.empty() ? fill_ : clamped_fill_);
    job.input = view_of(coefficients);
  }
  job.input_gradient = view_of(sums);
  if (job.input.size[0] == 1) job.input.stride[0] = job.input_gradient.stride[0] = 0;
  launch_job(job);
  if (options_.is_spline && sums.defined()) spline().pull_back(sums, gradients[0]);
}

void Sampling::run_grid(const Tensor& samples, at::TensorList gradients) {
  const Tensor points = converted(*grid_, compute_type(input)), moves = packed(directions, compute_type(input));
  View grid = view_of(points);
  for (int64_t* numbers : {grid.size, grid.stride}) {
    if (is_flow_) std::rotate(numbers + 1, numbers + 2, numbers + grid.rank);
  }
  run(samples, gradients, [&](const PointsJob& job) {
    launch(input.device(), GridJob{job, is_flow_, points.numel() / points.size(0) / rank(), grid, view_of(moves),
                                   gradients.empty() ? View() : view_of(gradients[1]), nan_coordinate});
  });
}

Tensor Sampling::gather_grid(bool contiguous) {
  Tensor samples = allocate_samples(contiguous);
  if (needs_values(samples)) run_grid(samples);
  return samples;
}

bool Sampling::grid_gradient_is_zero() const {
  return options_.width == 1 && fill_.empty() && !(directions && directions->defined()) && is_checked_on_host(*grid_) &&
         is_surely_finite(*grid_);
}

std::tuple<Tensor, Tensor> Sampling::backward_grid(const Tensor& grad, const c10::List<bool>& output_mask,
                                                   std::optional<bool> channels_last) {
  const std::array<Tensor, 2> gradients = allocate_gradients(grad, *grid_, output_mask, channels_last);
  std::array<Tensor, 2> left = gradients;
  if (needs_values(left[1]) && grid_gradient_is_zero()) std::exchange(left[1], {}).zero_();
  if (std::ranges::any_of(left, needs_values)) grad.numel() > 0 ? run_grid(grad, left) : fill_with_zeros(left);
  return {gradients[0], cast_gradient_to(*grid_, gradients[1])};
}

Form sampling_form(const char* forward, const char* backward, Name coordinates) {
  const auto partials = [=](Call&& call, const Wanted& wanted) {
    if (wanted.has(kOutput) && call.has("interpolation_mode") &&
        call["interpolation_mode"].toInt() == kLabelMode) {  // which is not linear, but flat
      Values values = fused_partials(forward, backward, {"input", coordinates}, Call(call), wanted.without(kOutput));
      values.set(kOutput, at::zeros_symint(call.layout(kOutput).sizes, call.layout(kOutput).options));
      return values;
    }
    call.set("channels_last", call.keeps_channels_last(call.layout("input")));
    return fused_partials(forward, backward, {"input", coordinates}, std::move(call), wanted);
  };
  return {.factors = {kOutput, "input"}, .coordinates = coordinates, .partials = partials, .fill = "fill"};
}

}  // namespace foveal
