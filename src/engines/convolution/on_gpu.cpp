// Deformable im2col for a bounded chunk of output positions, followed by PyTorch's batched GEMM over the groups.
//
// The columns have the input's type, so 16-bit inputs use the tensor cores. Every product is summed in float32.
#include <ATen/Context.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/add.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mul.h>

#include "core/cuda/runtime.h"
#include "core/routes.h"
#include "engines/convolution/cuda/columns.h"
#include "layer/tensors.h"
#include "layer/torch_versions.h"

namespace foveal::cuda {

namespace {

/// With one group, the input and the columns are made channels-last, so that a tap uses vector loads, stores and
/// atomics. The GEMM's K axis, in the columns and in the weights, is then ordered [kernel position][channel].
bool interleaves_channels(const DeformConvJob& job) {
  const int64_t channels = job.input.size[1];
  const bool is_expanded = job.input.stored_bytes() < job.input.elements() * bytes_of(job.input.element);
  return job.groups == 1 && channels / job.offset_groups % 4 == 0 && !is_expanded &&
         takes_route(Route::kInterleavedColumns, /*is_preferred=*/true);
}

/// With this setting, torch refuses a float16 product with a float32 result.
bool accumulates_in_half(const DeformConvJob& job) {
  return job.input.element == Element::kHalf && at::globalContext().allowFP16AccumulationCuBLAS();
}

class Convolution {
 public:
  Convolution(const DeformConvJob& job, Device device)
      : job_(job),
        device_(device),
        is_interleaved_(interleaves_channels(job)),
        is_narrow_(bytes_of(job.input.element) == 2),
        has_narrow_products_(is_narrow_ && has_narrow_products(device, job.input.element) && !accumulates_in_half(job)),
        filters_(job.samples.size[1]),
        channels_(job.input.size[1]),
        samples_(tensor_of(job.samples, device)),
        weight_(by_group(tensor_of(job.weight, device))) {
    if (!is_interleaved_) return;
    input_ = tensor_of(job.input, device).contiguous(interleaved_format());
    job_.input = view_of(input_);
    const int64_t rows = job.is_backward ? 1 : 2;
    weight_ = weight_.unflatten(rows, {channels_, -1}).transpose(rows, rows + 1).flatten(rows, rows + 1);
  }

  void forward() const {
    for_each_chunk([&](const Columns& chunk, at::Tensor samples) {
      const at::Tensor results = wide_product(weight_, filled_columns(chunk)).view(samples.sizes());
      job_.bias.data != nullptr ? at::add_out(samples, results, tensor_of(job_.bias, device_).view({-1, 1, 1}))
                                : samples.copy_(results);
    });
  }

  void backward() {
    const View result = job_.input_gradient;
    at::Tensor sums;
    if (is_interleaved_ && result.data != nullptr && result.stride[1] != 1) {
      sums = at::empty(input_.sizes(), input_.options().dtype(compute_type(input_)), interleaved_format());
      job_.input_gradient = view_of(sums);
    }
    if (result.data != nullptr || job_.offset_gradient.data != nullptr || job_.mask_gradient.data != nullptr) {
      accumulate(device_, {&job_.input_gradient, 1}, [&](std::span<const Sums> input_sums) {
        for_each_chunk([&](const Columns& chunk, const at::Tensor& samples) {
          const at::Tensor gradient = column_gradient(as_gradient(samples));
          deformable_col2im(device_, job_, with_entries(chunk, gradient), input_sums[0]);
        });
      });
    }
    if (sums.defined()) tensor_of(result, device_).copy_(sums);
    if (job_.weight_gradient.data != nullptr) find_weight_gradient();
  }

 private:
  at::MemoryFormat interleaved_format() const {
    return job_.rank() == 2 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::ChannelsLast3d;
  }

  /// In the compute type. With a 16-bit result, cuBLAS may add the partial sums of a long inner axis in 16 bits.
  at::Tensor wide_product(const at::Tensor& a, const at::Tensor& b) const {
    if (a.size(2) == 1) {  // for which torch's bmm builds a Triton kernel, and so needs a C compiler
      at::Tensor product = at::empty({a.size(0), a.size(1), b.size(2)}, a.options().dtype(compute_type(a)));
      return at::mul_out(product, widened(a), b);
    }
#if FOVEAL_TORCH_FROM(2, 8)
    if (has_narrow_products_) return at::bmm(a, b, at::kFloat);
#endif
    return is_narrow_ ? at::bmm(a.to(at::kFloat), b.to(at::kFloat)) : at::bmm(a, b);
  }

  /// Laid out as new_columns(). It stays in float32, because the offsets' gradient is a difference of its terms.
  at::Tensor column_gradient(const at::Tensor& samples) const {
    if (!is_interleaved_) return wide_product(weight_, samples).view({channels_, job_.window(), -1});
    return wide_product(samples.mT(), weight_.mT()).view({-1, job_.window(), channels_}).transpose(0, 2);
  }

  void find_weight_gradient() const {
    at::Tensor total;
    for_each_chunk([&](const Columns& chunk, const at::Tensor& samples) {
      const at::Tensor columns = filled_columns(chunk), gradient = as_gradient(samples).mT();
      const at::Tensor term = wide_product(columns, gradient);
      total = total.defined() ? total.add_(term) : term;
    });
    const at::Tensor result = tensor_of(job_.weight_gradient, device_);
    if (is_interleaved_) total = total.view({job_.window(), channels_, -1}).transpose(0, 1);
    result.view(total.sizes()).copy_(total);
  }

  /// (groups, filters, rows) for the forward pass, and (groups, rows, filters) for the backward one.
  at::Tensor by_group(const at::Tensor& weights) const {
    return weights.view({job_.groups, (job_.is_backward ? channels_ * job_.window() : filters_) / job_.groups, -1});
  }

  /// (groups, filters, positions)
  at::Tensor as_gradient(const at::Tensor& samples) const {
    return samples.reshape({job_.groups, filters_ / job_.groups, -1});
  }

  /// (C, window, count)
  at::Tensor new_columns(int64_t count) const {
    if (!is_interleaved_) return at::empty({channels_, job_.window(), count}, weight_.options());
    return at::empty({count, job_.window(), channels_}, weight_.options()).transpose(0, 2);
  }

  /// (groups, rows, count)
  at::Tensor as_matrices(const at::Tensor& columns) const {
    return (is_interleaved_ ? columns.transpose(0, 1) : columns).view({job_.groups, -1, columns.size(2)});
  }

  static Columns with_entries(Columns chunk, const at::Tensor& entries) {
    chunk.entries = view_of(entries);
    return chunk;
  }

  at::Tensor filled_columns(const Columns& chunk) const {
    const at::Tensor columns = new_columns(chunk.entries.size[2]);
    deformable_im2col(device_, job_, with_entries(chunk, columns));
    return as_matrices(columns);
  }

  /// A chunk is several whole images, or a part of one. `visit` gets its Columns, not yet allocated, and its samples as
  /// (filters, images, positions).
  template <typename Visit>
  void for_each_chunk(const Visit& visit) const {
    const int64_t most_entries = takes_route(Route::kSmallColumnBlocks, /*is_preferred=*/false)
                                     ? 4096
                                     : (is_narrow_ && !job_.is_backward ? 64 : 32) << 20;
    const int64_t room = std::max<int64_t>(most_entries / std::max(channels_ * job_.window(), filters_), 1);
    const int64_t area = samples_.size(2), images = std::max<int64_t>(room / area, 1);
    for (int64_t image = 0; image < samples_.size(0); image += images) {
      for (int64_t position = 0; position < area; position += room) {
        const at::Tensor samples =
            samples_.slice(0, image, image + images).slice(2, position, position + room).transpose(0, 1);
        Columns chunk{{}, image, position, samples.size(2)};
        chunk.entries.size[2] = samples.size(1) * samples.size(2);
        visit(chunk, samples);
      }
    }
  }

  DeformConvJob job_;
  Device device_;
  bool is_interleaved_, is_narrow_, has_narrow_products_;
  int64_t filters_, channels_;
  at::Tensor samples_, weight_, input_;
};

}  // namespace

// Hidden, because it is part of the torch layer, which exports only the public functions.
template <>
__attribute__((visibility("hidden"))) void run(const DeformConvJob& job, Device device) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  Convolution convolution(job, device);
  job.is_backward ? convolution.backward() : convolution.forward();
}

}  // namespace foveal::cuda
