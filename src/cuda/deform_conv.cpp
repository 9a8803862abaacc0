// Columns for a bounded number of positions at a time, and PyTorch's batched product over the groups.
#include <ATen/ops/bmm.h>
#include <ATen/ops/empty.h>

#include "cuda/accumulator.h"
#include "dispatch/tensors.h"

namespace foveal::cuda {
namespace {

template <typename T>
class Convolution {
 public:
  Convolution(const DeformConvJob& job, c10::Device device)
      : job_(job),
        device_(device),
        filters_(job.samples.size[1]),
        depth_(job.input.size[1] * job.window()),
        samples_(tensor_of(job.samples, device).view({job.samples.size[0], filters_, -1})),
        weight_(by_group(tensor_of(job.weight, device))) {}

  void forward() const {
    for_each_chunk([&](DeformConvThread<T> thread, const at::Tensor& samples) {
      at::Tensor results = at::bmm(weight_, filled_columns(thread)).view({filters_, samples.size(1), -1});
      if (job_.bias.data != nullptr) results.add_(tensor_of(job_.bias, device_).view({-1, 1, 1}));
      samples.copy_(results);
    });
  }

  void backward() const {
    at::Tensor weight_gradient;
    if (job_.weight_gradient.data != nullptr)
      weight_gradient = by_group(tensor_of(job_.weight_gradient, device_)).zero_();
    const std::vector<View> results{job_.input_gradient, job_.offset_gradient, job_.mask_gradient};
    accumulate<T>(device_, results, [&](const std::vector<Sums<T>>& sums, bool is_last_phase) {
      for_each_chunk([&](DeformConvThread<T> thread, const at::Tensor& samples) {
        const at::Tensor gradient =
            samples.to(weight_.scalar_type()).reshape({job_.groups, filters_ / job_.groups, -1});
        if (is_last_phase && weight_gradient.defined()) weight_gradient.baddbmm_(filled_columns(thread), gradient.mT());
        thread.sums = {sums[0], sums[1], sums[2]};
        if (!thread.sums.map.is_wanted() && !thread.sums.contracts()) return;
        const at::Tensor columns = at::bmm(weight_, gradient).reshape({depth_, -1});
        thread.columns = view_of(columns);
        launch_threads(device_, thread.sweep.threads(), thread);
      });
    });
  }

 private:
  /// (groups, filters, depth) for the forward pass, and (groups, depth, filters) for the backward one.
  at::Tensor by_group(const at::Tensor& weights) const {
    return weights.view({job_.groups, (job_.is_backward ? depth_ : filters_) / job_.groups, -1});
  }

  /// (groups, depth, positions)
  at::Tensor filled_columns(DeformConvThread<T> thread) const {
    const int64_t count = thread.sweep.points / (job_.offset_groups * job_.window());
    at::Tensor columns = job_.input.stride[1] == 1 ? at::empty({count, depth_}, weight_.options()).t()
                                                   : at::empty({depth_, count}, weight_.options());
    thread.columns = view_of(columns);
    thread.fills_columns = true;
    launch_threads(device_, thread.sweep.threads(), thread);
    return columns.unflatten(0, {job_.groups, -1});
  }

  /// A chunk is some whole images, or a part of one. `visit` gets its samples as (filters, images, positions).
  template <typename Visit>
  void for_each_chunk(const Visit& visit) const {
    constexpr int64_t kColumnElements = 32 << 20;
    const int64_t room = std::max<int64_t>(kColumnElements / std::max(depth_, filters_), 1), area = samples_.size(2);
    const int64_t images = std::max<int64_t>(room / area, 1);
    for (int64_t image = 0; image < samples_.size(0); image += images) {
      for (int64_t position = 0; position < area; position += room) {
        const at::Tensor samples =
            samples_.slice(0, image, image + images).slice(2, position, position + room).transpose(0, 1);
        const int64_t points = samples.size(1) * samples.size(2) * job_.offset_groups * job_.window();
        const Sweep sweep = Sweep::over(points, job_.input.size[1] / job_.offset_groups, job_.input.stride[1] == 1);
        visit(DeformConvThread<T>{sweep, job_, {}, image, position, samples.size(2), false, {}}, samples);
      }
    }
  }

  const DeformConvJob& job_;
  c10::Device device_;
  int64_t filters_, depth_;  // of all groups together
  at::Tensor samples_, weight_;
};

}  // namespace

void run(const DeformConvJob& job, c10::Device device) {
  in_compute_type(job.samples.element, [&]<typename T>(T) {
    const Convolution<T> convolution(job, device);
    job.is_backward ? convolution.backward() : convolution.forward();
  });
}

}  // namespace foveal::cuda
