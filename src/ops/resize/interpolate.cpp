// The forward and the backward kernels are replaced each on its own, so the autograd graph stays PyTorch's.
#include "ops/resize/interpolate.h"

#include <numeric>

#include "layer/accelerate/redirection.h"

namespace foveal::ops::resize {
namespace interpolate {

using Arguments = Redirect::Arguments;

struct Kernel {
  const char *name, *mode;
  size_t rank;
  bool antialias = false;
};

constexpr Kernel kKernels[] = {{"upsample_nearest2d", "nearest", 2},
                               {"upsample_nearest3d", "nearest", 3},
                               {"_upsample_nearest_exact2d", "nearest-exact", 2},
                               {"_upsample_nearest_exact3d", "nearest-exact", 3},
                               {"upsample_bilinear2d", "bilinear", 2},
                               {"upsample_trilinear3d", "trilinear", 3},
                               {"upsample_bicubic2d", "bicubic", 2},
                               {"_upsample_bilinear2d_aa", "bilinear", 2, true},
                               {"_upsample_bicubic2d_aa", "bicubic", 2, true},
                               {"_adaptive_avg_pool2d", "area", 2},
                               {"_adaptive_avg_pool3d", "area", 3}};

bool takes_type(const Kernel& kernel, at::ScalarType type) {
  const std::string_view mode = kernel.mode;
  if (type == at::kByte) return mode != "trilinear" && mode != "area";
  return type == at::kFloat || type == at::kDouble ||
         (!kernel.antialias && (type == at::kHalf || type == at::kBFloat16));
}

/// The sizes of what a call makes, with the images and the channels if it is a backward pass.
std::vector<int64_t> made_size(Arguments arguments, bool is_backward) {
  if (!is_backward) return arguments[1].toIntVector();
  return arguments[1].isTensor() ? arguments[1].toTensor().sizes().vec() : arguments[2].toIntVector();
}

/// The arguments are (self, output_size) or (grad_output, output_size, input_size), then perhaps align_corners, and
/// then a scale for each axis. Pooling has (self, output_size) or (grad_output, self).
const char* translate(const Kernel& kernel, bool is_backward, Arguments arguments, torch::jit::Stack& call) {
  const at::Tensor& given = arguments[0].toTensor();
  const bool pools = kernel.mode == std::string_view("area");
  std::vector<int64_t> size = made_size(arguments, is_backward);
  if (given.dim() != int64_t(kernel.rank) + 2 || given.numel() == 0) return "an empty input, or one without a batch";
  if (!takes_type(kernel, given.scalar_type()) || (is_backward && !given.is_floating_point()))
    return "a type that PyTorch lacks";
  if (is_backward) {
    const bool fits = size.size() == kernel.rank + 2 && size[0] == given.size(0) && size[1] == given.size(1) &&
                      (pools ? arguments[1].toTensor().dtype() == given.dtype()
                             : given.sizes().slice(2).equals(arguments[1].toIntVector()));
    if (!fits) return "a gradient of another shape";
    size.erase(size.begin(), size.begin() + 2);
  }
  std::optional<std::vector<double>> scales;
  for (size_t axis = 0; axis < kernel.rank && !pools; ++axis) {
    const c10::IValue& scale = arguments[arguments.size() - kernel.rank + axis];
    if (scale.isNone() || !(scale.toDouble() > 0)) continue;
    // Some of PyTorch's backward kernels then disagree with their forward kernels.
    if (is_backward && scale.toDouble() != 1 && given.size(2 + int64_t(axis)) == size[axis])
      return "a scale factor that leaves a size as it is";
    if (!scales) scales.emplace(kernel.rank);
    (*scales)[axis] = scale.toDouble();
  }
  const c10::IValue& corners = arguments[pools ? 0 : arguments.size() - kernel.rank - 1];
  const at::MemoryFormat interleaved =
      kernel.rank == 2 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::ChannelsLast3d;
  const at::Tensor& layout = pools && is_backward ? arguments[1].toTensor() : given;
  const bool channels_last = layout.suggest_memory_format() == interleaved && !(pools && kernel.rank == 3);
  const bool pixelwise = is_backward || (given.size(1) > 3 && given.is_contiguous(interleaved));
  call = {given,  size,      kernel.mode,  corners.isBool() && corners.toBool(), kernel.antialias,
          scales, pixelwise, channels_last};
  return nullptr;
}

/// PyTorch's work follows the resized map, unless its filter widens. foveal's has a few microseconds for the tables, a
/// cost for each row, and in a backward pass one for each of the input's pixels. The limits come from `make sweep`.
bool is_too_small(const Kernel& kernel, bool is_backward, Arguments arguments) {
  const at::Tensor& given = arguments[0].toTensor();
  const std::vector<int64_t> made = made_size(arguments, is_backward);
  if (given.dim() != int64_t(kernel.rank) + 2 || made.size() < kernel.rank) return false;
  at::IntArrayRef from = given.sizes().slice(2), to = at::IntArrayRef(made).slice(made.size() - kernel.rank);
  if (is_backward) std::swap(from, to);
  const auto count = [&](at::IntArrayRef sizes) {
    return std::accumulate(sizes.begin(), sizes.end(), double(given.size(0) * given.size(1)), std::multiplies());
  };
  const std::string_view mode = kernel.mode;
  const bool copies = mode.starts_with("nearest"), widens = kernel.antialias || mode == "area";
  const double work = widens ? std::max(count(from), count(to)) : count(to);
  const int64_t pixel = given.stride(1) == 1 ? given.size(1) : 1,
                row = (widens ? std::max(from.back(), to.back()) : to.back()) * pixel;
  if (from == to || work < (pixel > 3 ? 1 << 17 : 1 << 14) || row < (copies ? 32 : 16)) return true;
  if (mode == "area" && row < 32 && count(from) > 16 * count(to)) return true;  // PyTorch only sums, on all threads
  if (is_backward) return count(from) > (copies ? 1 : mode == "bicubic" ? 16 : 3) * work || to.back() < 4;
  // On many interleaved channels its kernels only wait for memory, as foveal's do.
  const bool is_vectorised =
      pixel >= 16 && mode != "bicubic" && !kernel.antialias && (copies || given.element_size() >= 4);
  return is_vectorised || (copies && from.back() > to.back() && given.element_size() >= 4);
}

}  // namespace interpolate

void offer_for_interpolate() {
  for (const interpolate::Kernel& kernel : interpolate::kKernels) {
    for (const bool is_backward : {false, true}) {
      offer({.original = c10::str("aten::", kernel.name, is_backward ? "_backward" : ""),
             .replacement = is_backward ? "foveal::resize_backward" : "foveal::resize",
             .is_too_small = [=, &kernel](Redirect::Arguments arguments,
                                          bool) { return interpolate::is_too_small(kernel, is_backward, arguments); },
             .translate =
                 [=, &kernel](Redirect::Arguments arguments, torch::jit::Stack& call) {
                   return interpolate::translate(kernel, is_backward, arguments, call);
                 }});
    }
  }
}

}  // namespace foveal::ops::resize
