#include <foveal/roi_align.h>

#include "engines/regions/linear_passes.h"
#include "layer/autograd/form.h"
#include "layer/operator.h"

namespace foveal {
namespace ops::roi_align {

using at::Tensor;
using c10::SymInt;

LinearRegions aligning(const char* name, Regions regions, double spatial_scale, int64_t sampling_ratio, bool aligned) {
  const Checks checks(name);
  return {checks, std::move(regions), {spatial_scale}, {checked_sampling_ratio(checks, sampling_ratio), aligned}};
}

/// Upright and rotated boxes have the same arguments.
template <bool kIsRotated>
struct Rectangles {
  static Regions regions(const Tensor& rois, SymInt rows, SymInt columns, const std::optional<Tensor>& directions) {
    return {rois, std::move(rows), std::move(columns), directions, std::nullopt, kIsRotated};
  }

  static Tensor gather(const Tensor& input, const Tensor& rois, double spatial_scale, SymInt rows, SymInt columns,
                       int64_t sampling_ratio, bool aligned, const std::optional<Tensor>& directions, bool contiguous) {
    return aligning(kIsRotated ? "roi_align_rotated" : "roi_align", regions(rois, rows, columns, directions),
                    spatial_scale, sampling_ratio, aligned)
        .gather(input, contiguous);
  }

  static Tensor scatter(const Tensor& grad, const Tensor& rois, double spatial_scale, SymInt rows, SymInt columns,
                        SymInt batch_size, SymInt channels, SymInt height, SymInt width, int64_t sampling_ratio,
                        bool aligned, bool channels_last, const std::optional<Tensor>& directions) {
    return aligning(kIsRotated ? "roi_align_rotated_backward" : "roi_align_backward",
                    regions(rois, rows, columns, directions), spatial_scale, sampling_ratio, aligned)
        .scatter(grad, MapGradient{{batch_size, channels, height, width}, channels_last})[0];
  }

  static Tensor contract(const Tensor& grad, const Tensor& input, const Tensor& rois, double spatial_scale, SymInt rows,
                         SymInt columns, int64_t sampling_ratio, bool aligned,
                         const std::optional<Tensor>& directions) {
    return aligning(kIsRotated ? "roi_align_rotated_backward_rois" : "roi_align_backward_rois",
                    regions(rois, rows, columns, directions), spatial_scale, sampling_ratio, aligned)
        .contract(grad, input);
  }
};

struct Cuboids {
  static Tensor gather(const Tensor& input, const Tensor& rois, double spatial_scale, SymInt slices, SymInt rows,
                       SymInt columns, int64_t sampling_ratio, bool aligned, const std::optional<Tensor>& directions,
                       bool contiguous) {
    return aligning("roi_align_3d", {rois, rows, columns, directions, slices}, spatial_scale, sampling_ratio, aligned)
        .gather(input, contiguous);
  }

  static Tensor scatter(const Tensor& grad, const Tensor& rois, double spatial_scale, SymInt slices, SymInt rows,
                        SymInt columns, SymInt batch_size, SymInt channels, SymInt depth, SymInt height, SymInt width,
                        int64_t sampling_ratio, bool aligned, bool channels_last,
                        const std::optional<Tensor>& directions) {
    return aligning("roi_align_3d_backward", {rois, rows, columns, directions, slices}, spatial_scale, sampling_ratio,
                    aligned)
        .scatter(grad, MapGradient{{batch_size, channels, depth, height, width}, channels_last})[0];
  }

  static Tensor contract(const Tensor& grad, const Tensor& input, const Tensor& rois, double spatial_scale,
                         SymInt slices, SymInt rows, SymInt columns, int64_t sampling_ratio, bool aligned,
                         const std::optional<Tensor>& directions) {
    return aligning("roi_align_3d_backward_rois", {rois, rows, columns, directions, slices}, spatial_scale,
                    sampling_ratio, aligned)
        .contract(grad, input);
  }
};

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  offer_for_torchvision("roi_align");
  const Form upright =
      region_form("foveal::roi_align", "foveal::roi_align_backward", "foveal::roi_align_backward_rois");
  define<Rectangles<false>::gather>(library,
                                    {"roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
                                     "SymInt pooled_width, int sampling_ratio, bool aligned, Tensor? directions=None, "
                                     "bool contiguous=False) -> Tensor",
                                     rules_of(upright, {kOutput})});
  define<Rectangles<false>::scatter>(
      library, {"roi_align_backward(Tensor grad, Tensor rois, float spatial_scale, SymInt pooled_height, "
                "SymInt pooled_width, SymInt batch_size, SymInt channels, SymInt height, SymInt width, "
                "int sampling_ratio, bool aligned, bool channels_last=False, Tensor? directions=None) -> Tensor",
                rules_of(upright, {"input"})});
  define<Rectangles<false>::contract>(
      library, {"roi_align_backward_rois(Tensor grad, Tensor input, Tensor rois, float spatial_scale, "
                "SymInt pooled_height, SymInt pooled_width, int sampling_ratio, bool aligned, "
                "Tensor? directions=None) -> Tensor",
                rules_of(upright, {"rois"})});

  const Form rotated = region_form("foveal::roi_align_rotated", "foveal::roi_align_rotated_backward",
                                   "foveal::roi_align_rotated_backward_rois");
  define<Rectangles<true>::gather>(
      library, {"roi_align_rotated(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
                "SymInt pooled_width, int sampling_ratio, bool aligned, Tensor? directions=None, "
                "bool contiguous=False) -> Tensor",
                rules_of(rotated, {kOutput})});
  define<Rectangles<true>::scatter>(
      library, {"roi_align_rotated_backward(Tensor grad, Tensor rois, float spatial_scale, SymInt pooled_height, "
                "SymInt pooled_width, SymInt batch_size, SymInt channels, SymInt height, SymInt width, "
                "int sampling_ratio, bool aligned, bool channels_last=False, Tensor? directions=None) -> Tensor",
                rules_of(rotated, {"input"})});
  define<Rectangles<true>::contract>(
      library, {"roi_align_rotated_backward_rois(Tensor grad, Tensor input, Tensor rois, float spatial_scale, "
                "SymInt pooled_height, SymInt pooled_width, int sampling_ratio, bool aligned, "
                "Tensor? directions=None) -> Tensor",
                rules_of(rotated, {"rois"})});

  const Form cuboids =
      region_form("foveal::roi_align_3d", "foveal::roi_align_3d_backward", "foveal::roi_align_3d_backward_rois");
  define<Cuboids::gather>(library, {"roi_align_3d(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_depth, "
                                    "SymInt pooled_height, SymInt pooled_width, int sampling_ratio, bool aligned, "
                                    "Tensor? directions=None, bool contiguous=False) -> Tensor",
                                    rules_of(cuboids, {kOutput})});
  define<Cuboids::scatter>(
      library, {"roi_align_3d_backward(Tensor grad, Tensor rois, float spatial_scale, SymInt pooled_depth, "
                "SymInt pooled_height, SymInt pooled_width, SymInt batch_size, SymInt channels, SymInt depth, "
                "SymInt height, SymInt width, int sampling_ratio, bool aligned, bool channels_last=False, "
                "Tensor? directions=None) -> Tensor",
                rules_of(cuboids, {"input"})});
  define<Cuboids::contract>(
      library, {"roi_align_3d_backward_rois(Tensor grad, Tensor input, Tensor rois, float spatial_scale, "
                "SymInt pooled_depth, SymInt pooled_height, SymInt pooled_width, int sampling_ratio, bool aligned, "
                "Tensor? directions=None) -> Tensor",
                rules_of(cuboids, {"rois"})});
}

}  // namespace ops::roi_align

at::Tensor roi_align(const at::Tensor& input, const at::Tensor& rois, double spatial_scale, int64_t pooled_height,
                     int64_t pooled_width, int64_t sampling_ratio, bool aligned) {
  return invoke_for_tensor("foveal::roi_align", input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio,
                           aligned);
}

at::Tensor roi_align_backward(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale,
                              int64_t pooled_height, int64_t pooled_width, int64_t batch_size, int64_t channels,
                              int64_t height, int64_t width, int64_t sampling_ratio, bool aligned, bool channels_last) {
  return invoke_for_tensor("foveal::roi_align_backward", grad, rois, spatial_scale, pooled_height, pooled_width,
                           batch_size, channels, height, width, sampling_ratio, aligned, channels_last);
}

at::Tensor roi_align_backward_rois(const at::Tensor& grad, const at::Tensor& input, const at::Tensor& rois,
                                   double spatial_scale, int64_t pooled_height, int64_t pooled_width,
                                   int64_t sampling_ratio, bool aligned) {
  return invoke_for_tensor("foveal::roi_align_backward_rois", grad, input, rois, spatial_scale, pooled_height,
                           pooled_width, sampling_ratio, aligned);
}

at::Tensor roi_align_rotated(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                             int64_t pooled_height, int64_t pooled_width, int64_t sampling_ratio, bool aligned) {
  return invoke_for_tensor("foveal::roi_align_rotated", input, rois, spatial_scale, pooled_height, pooled_width,
                           sampling_ratio, aligned);
}

at::Tensor roi_align_rotated_backward(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale,
                                      int64_t pooled_height, int64_t pooled_width, int64_t batch_size, int64_t channels,
                                      int64_t height, int64_t width, int64_t sampling_ratio, bool aligned,
                                      bool channels_last) {
  return invoke_for_tensor("foveal::roi_align_rotated_backward", grad, rois, spatial_scale, pooled_height, pooled_width,
                           batch_size, channels, height, width, sampling_ratio, aligned, channels_last);
}

at::Tensor roi_align_rotated_backward_rois(const at::Tensor& grad, const at::Tensor& input, const at::Tensor& rois,
                                           double spatial_scale, int64_t pooled_height, int64_t pooled_width,
                                           int64_t sampling_ratio, bool aligned) {
  return invoke_for_tensor("foveal::roi_align_rotated_backward_rois", grad, input, rois, spatial_scale, pooled_height,
                           pooled_width, sampling_ratio, aligned);
}

at::Tensor roi_align_3d(const at::Tensor& input, const at::Tensor& rois, double spatial_scale, int64_t pooled_depth,
                        int64_t pooled_height, int64_t pooled_width, int64_t sampling_ratio, bool aligned) {
  return invoke_for_tensor("foveal::roi_align_3d", input, rois, spatial_scale, pooled_depth, pooled_height,
                           pooled_width, sampling_ratio, aligned);
}

at::Tensor roi_align_3d_backward(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale,
                                 int64_t pooled_depth, int64_t pooled_height, int64_t pooled_width, int64_t batch_size,
                                 int64_t channels, int64_t depth, int64_t height, int64_t width, int64_t sampling_ratio,
                                 bool aligned, bool channels_last) {
  return invoke_for_tensor("foveal::roi_align_3d_backward", grad, rois, spatial_scale, pooled_depth, pooled_height,
                           pooled_width, batch_size, channels, depth, height, width, sampling_ratio, aligned,
                           channels_last);
}

at::Tensor roi_align_3d_backward_rois(const at::Tensor& grad, const at::Tensor& input, const at::Tensor& rois,
                                      double spatial_scale, int64_t pooled_depth, int64_t pooled_height,
                                      int64_t pooled_width, int64_t sampling_ratio, bool aligned) {
  return invoke_for_tensor("foveal::roi_align_3d_backward_rois", grad, input, rois, spatial_scale, pooled_depth,
                           pooled_height, pooled_width, sampling_ratio, aligned);
}

}  // namespace foveal
