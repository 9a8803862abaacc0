// The checks, allocation and launch that the point engine's operators share.
#pragma once

#include <array>
#include <cmath>
#include <optional>
#include <vector>

#include "engines/points/job.h"
#include "engines/separable/splines.h"
#include "layer/autograd/form.h"
#include "layer/checks.h"

namespace foveal {

/// The values of `interpolation_mode`.
enum SamplingMode : uint8_t { kBilinearMode, kNearestMode, kBicubicMode, kLabelMode, kSplineMode };

using MaybeFill = std::optional<at::ArrayRef<double>>;

/// An input of shape (N, C, [D,] H, W) and its sampling options. The constructor checks both.
class Sampling {
 public:
  Sampling(const Checks& checks, const at::Tensor& input, int64_t mode, int64_t padding, geometry::Units units,
           MaybeFill fill, const std::optional<at::Tensor>& directions);

  int64_t rank() const { return input.dim() - 2; }

  /// Checks a grid (N, [D,] H, W, rank) or a flow (N, rank, [D,] H, W), and takes the output's sizes from it. `points`
  /// must outlive this.
  void read_grid(const char* name, const at::Tensor& points, bool is_flow);
  /// Sets the output's batch size and spatial sizes, for points that do not come from a grid or a flow.
  void set_points(const c10::SymInt& entries, c10::SymIntArrayRef sizes);
  /// See Interpolation::Vote.
  void vote_coarsely() { options_.vote = Interpolation::Vote::kCoarse; }
  /// Antialiases. The source must be one that has subsamples.
  void average_subsamples();

  at::Tensor allocate_samples(bool contiguous) const;
  /// Checks the arguments of a backward operator, and allocates the wanted gradients. `grad` is (N, C, points...).
  std::array<at::Tensor, 2> allocate_gradients(const at::Tensor& grad, const at::Tensor& coordinates,
                                               const c10::List<bool>& output_mask,
                                               std::optional<bool> channels_last) const;

  /// Makes a job, which `launch_job` completes and launches. `gradients` are those for the input and the coordinates,
  /// in a backward pass.
  void run(const at::Tensor& samples, at::TensorList gradients, c10::function_ref<void(const PointsJob&)> launch_job);
  /// Launches a job for the points of read_grid().
  void run_grid(const at::Tensor& samples, at::TensorList gradients = {});

  /// The whole of a forward and of a backward operator, after read_grid().
  at::Tensor gather_grid(bool contiguous);
  std::tuple<at::Tensor, at::Tensor> backward_grid(const at::Tensor& grad, const c10::List<bool>& output_mask,
                                                   std::optional<bool> channels_last);

  const Checks checks;
  const at::Tensor& input;
  const std::optional<at::Tensor>& directions;
  c10::SymDimVector sample_sizes;
  float nan_coordinate = NAN;  // as in GridJob

 private:
  void check_type(int64_t mode) const;
  Fill fill_for_job();
  Spline spline() const;
  /// Whether the grid's gradient is known to be zero without a kernel: in nearest mode, only a NaN makes it otherwise.
  bool grid_gradient_is_zero() const;

  Interpolation options_{};
  at::ArrayRef<double> fill_;
  std::vector<double> clamped_fill_;
  const at::Tensor* grid_ = nullptr;
  bool is_flow_ = false, averages_ = false;
};

/// The form of an operator whose arguments are "input" and `coordinates`, and of its backward operator.
Form sampling_form(const char* forward, const char* backward, Name coordinates);

}  // namespace foveal
