#include <foveal/warp.h>

#include <ATen/ops/_assert_async.h>

#include <cmath>

#include "engines/points/sampling.h"
#include "layer/launch.h"
#include "layer/operator.h"
#include "layer/tensors.h"
#include "ops/warp/job.h"

namespace foveal {
namespace ops::warp {

using at::Tensor;

void read_matrix(Sampling& sampling, const Tensor& matrix, c10::SymIntArrayRef size) {
  const Checks& checks = sampling.checks;
  const int64_t rank = sampling.rank();
  const char* shapes = rank == 2 ? "(N, 2, 3) or (N, 3, 3) for an image, with or without N"
                                 : "(N, 3, 4) or (N, 4, 4) for a volume, with or without N";
  checks.rank("matrix", matrix, matrix.defined() && matrix.dim() == 2 ? 2 : 3, shapes);
  checks.that(matrix.sym_size(-1)
                  .sym_eq(rank + 1)
                  .sym_and(matrix.sym_size(-2).sym_ge(rank))
                  .sym_and(matrix.sym_size(-2).sym_le(rank + 1)),
              "matrix must have the shape ", shapes, ", but has ", matrix.sym_sizes());
  if (matrix.dim() == 3 && matrix.sym_size(0).maybe_as_int() != 1) {
    checks.shape("matrix", matrix, {sampling.input.sym_size(0), matrix.sym_size(1), matrix.sym_size(2)});
  }
  checks.real("matrix", matrix);
  checks.same_device("matrix", matrix, "input", sampling.input);
  checks.directions(sampling.directions, "matrix", matrix);
  checks.that(std::ssize(size) == rank, "size must be ", rank == 2 ? "(H, W) for an image" : "(D, H, W) for a volume",
              ", but is ", size);
  for (const c10::SymInt& extent : size) {
    checks.that(extent.sym_ge(1).sym_and(extent.maybe_as_int().value_or(0) <= INT32_MAX),
                "size must be in [1, 2^31), but is ", size);
  }
  sampling.set_points(sampling.input.sym_size(0), size);
}

/// A 4 by 4 matrix must be affine, to within the rounding that inverting it leaves.
void check_last_row(const Checks& checks, const Tensor& matrix, at::IntArrayRef size) {
  const Tensor row = matrix.select(-2, 3).to(at::kDouble);
  Tensor error = row.select(-1, 3).sub(1).abs_();  // the most by which a point's W differs from 1
  for (int axis = 0; axis < 3; ++axis) error.add_(row.select(-1, axis).abs(), size[2 - axis]);
  const Tensor is_wrong = error.gt(1e-5);
  if (!matrix.is_cpu()) return at::_assert_async(is_wrong.any().logical_not(), "warp: a 4 by 4 matrix must be affine");
  if (!is_wrong.any().item<bool>()) return;
  const Tensor first = row.reshape({-1, 4})[is_wrong.flatten().nonzero()[0].item<int64_t>()].contiguous();
  checks.that(false, "a 4 by 4 matrix must be affine, with the last row [0, 0, 0, 1], but has ",
              at::ArrayRef<double>(first.const_data_ptr<double>(), 4));
}

/// Whether all the contiguous 3 by 3 matrices are far from overflow and underflow.
bool have_usual_scale(const View& matrices) {
  bool is_usual = true;
  dispatch_compute_type(matrices.element, [&]<typename T>(T) {
    for (int64_t first = 0; first < matrices.elements(); first += 9) {
      T largest = 0;
      for (int64_t i = first; i < first + 9; ++i) largest = std::max(largest, std::abs(matrices.as<T>()[i]));
      is_usual &= largest > T(0x1p-10) && largest < T(0x1p30);
    }
  });
  return is_usual;
}

/// Replaces `numbers` with the homographies at a safe scale, and returns their divisors. It returns an undefined tensor
/// if it can see that none needs one.
Tensor rescale(const Tensor& matrix, Tensor& numbers) {
  if (!matrix.is_floating_point() || (is_checked_on_host(numbers) && have_usual_scale(view_of(numbers)))) return {};
  const Tensor given = packed(matrix, compute_type(matrix));
  c10::SymDimVector sizes(matrix.sym_sizes());
  numbers = allocate(sizes, numbers.options());
  sizes.end()[-1] = sizes.end()[-2] = 1;
  Tensor scales = allocate(sizes, numbers.options().dtype(at::kDouble));
  launch(matrix.device(), HomographyJob{scales.numel(), view_of(given), view_of(numbers), scales.data_ptr<double>()});
  return scales;
}

void run(Sampling& sampling, const Tensor& matrix, const Tensor& samples, at::TensorList gradients = {}) {
  const at::ScalarType type = compute_type(sampling.input);
  const bool is_projected = sampling.rank() == 2 && matrix.size(-2) == 3, has_spare_row = matrix.size(-2) == 4;
  if (has_spare_row) check_last_row(sampling.checks, matrix, samples.sizes().slice(2));
  const auto used_rows = [&](const Tensor& own) {
    return packed(has_spare_row && own.defined() ? own.narrow(-2, 0, 3) : own, type);
  };
  Tensor numbers = used_rows(matrix), moves = used_rows(sampling.directions.value_or(Tensor()));
  const Tensor for_matrix = gradients.empty() ? Tensor() : gradients[1], for_rows = used_rows(for_matrix);
  const Tensor scales = is_projected ? rescale(matrix, numbers) : Tensor();
  if (scales.defined() && moves.defined()) moves = packed(sampling.directions.value_or(moves).div(scales), type);
  if (has_spare_row) fill_with_zeros(for_rows);  // which the label mode leaves as it is
  sampling.run(samples, gradients, [&](PointsJob points) {
    points.is_projected = is_projected;
    launch(samples.device(), WarpJob{points, view_of(numbers), view_of(moves), view_of(for_rows)});
  });
  if (scales.defined() && for_matrix.defined()) for_matrix.div_(scales);
  if (!has_spare_row || !for_matrix.defined()) return;
  for_matrix.narrow(-2, 0, 3).copy_(for_rows);
  for_matrix.select(-2, 3).zero_();
}

/// `input` is (N, C, [D,] H, W), and `matrix` is ([N,] rows, rank + 1). Returns (N, C, size...).
Tensor forward(const Tensor& input, const Tensor& matrix, c10::SymIntArrayRef size, int64_t mode, int64_t padding,
               MaybeFill fill, const std::optional<Tensor>& directions, bool contiguous, bool antialias) {
  Sampling sampling(Checks("warp"), input, mode, padding, geometry::Units::kPixels, fill, directions);
  read_matrix(sampling, matrix, size);
  if (antialias) sampling.average_subsamples();
  Tensor output = sampling.allocate_samples(contiguous);
  if (needs_values(output)) run(sampling, matrix, output);
  return output;
}

std::tuple<Tensor, Tensor> backward(const Tensor& grad, const Tensor& input, const Tensor& matrix, int64_t mode,
                                    int64_t padding, const c10::List<bool>& output_mask, MaybeFill fill,
                                    std::optional<bool> channels_last, const std::optional<Tensor>& directions,
                                    bool antialias) {
  Sampling sampling(Checks("warp_backward"), input, mode, padding, geometry::Units::kPixels, fill, directions);
  sampling.checks.rank("grad", grad, input.dim(), "of the result");
  read_matrix(sampling, matrix, grad.sym_sizes().slice(2));
  if (antialias) sampling.average_subsamples();
  const std::array<Tensor, 2> gradients = sampling.allocate_gradients(grad, matrix, output_mask, channels_last);
  if (std::ranges::any_of(gradients, needs_values)) {
    grad.numel() > 0 ? run(sampling, matrix, grad, gradients) : fill_with_zeros(gradients);
  }
  return {gradients[0], cast_gradient_to(matrix, gradients[1])};
}

/// The size comes from the layout of the result, which compiled autograd can make symbolic.
Form warp_form() {
  Form form = sampling_form("foveal::warp", "foveal::warp_backward", "matrix");
  form.partials = [partials = form.partials](Call&& call, const Wanted& wanted) {
    if (wanted.has(kOutput)) call.set("size", c10::SymIntArrayRef(call.layout(kOutput).sizes).slice(2));
    return partials(std::move(call), wanted);
  };
  return form;
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  define<forward>(
      library, {"warp(Tensor input, Tensor matrix, SymInt[] size, int interpolation_mode, int padding_mode, "
                "float[]? fill=None, Tensor? directions=None, bool contiguous=False, bool antialias=False) -> Tensor",
                rules_of(warp_form(), {kOutput})});
  define<backward>(library, {"warp_backward(Tensor grad, Tensor input, Tensor matrix, int interpolation_mode, "
                             "int padding_mode, bool[] output_mask, float[]? fill=None, bool? channels_last=None, "
                             "Tensor? directions=None, bool antialias=False) -> (Tensor, Tensor)",
                             rules_of(warp_form(), {"input", "matrix"})});
}

}  // namespace ops::warp

at::Tensor warp(const at::Tensor& input, const at::Tensor& matrix, at::IntArrayRef size, int64_t interpolation_mode,
                int64_t padding_mode, at::ArrayRef<double> fill, bool antialias) {
  return invoke_for_tensor("foveal::warp", input, matrix, size, interpolation_mode, padding_mode, fill,
                           /*directions=*/std::nullopt, /*contiguous=*/false, antialias);
}

std::tuple<at::Tensor, at::Tensor> warp_backward(const at::Tensor& grad, const at::Tensor& input,
                                                 const at::Tensor& matrix, int64_t interpolation_mode,
                                                 int64_t padding_mode, at::ArrayRef<double> fill,
                                                 std::array<bool, 2> output_mask, bool antialias) {
  return invoke_for_tensors<2>("foveal::warp_backward", grad, input, matrix, interpolation_mode, padding_mode,
                               output_mask, fill, /*channels_last=*/std::nullopt, /*directions=*/std::nullopt,
                               antialias);
}

}  // namespace foveal
