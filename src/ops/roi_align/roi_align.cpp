#include <foveal/roi_align.h>

#include "core/dispatch/form.h"
#include "core/dispatch/operator.h"
#include "engines/regions/linear_passes.h"

namespace foveal {
namespace {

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

/// Defines the three operators `name`, `name`_backward and `name`_backward_rois.
template <typename Boxes>
void define_family(torch::Library& library, const std::string& name, bool has_depth) {
  const std::string boxes = std::string("Tensor rois, float spatial_scale, ") +
                            (has_depth ? "SymInt pooled_depth, " : "") + "SymInt pooled_height, SymInt pooled_width, ";
  const std::string sizes = std::string("SymInt batch_size, SymInt channels, ") + (has_depth ? "SymInt depth, " : "") +
                            "SymInt height, SymInt width, ";
  const std::string sampling = "int sampling_ratio, bool aligned, ";
  const Form form =
      region_form("foveal::" + name, "foveal::" + name + "_backward", "foveal::" + name + "_backward_rois");
  define<Boxes::gather>(library, {(name + "(Tensor input, " + boxes + sampling +
                                   "Tensor? directions=None, bool contiguous=False) -> Tensor")
                                      .c_str(),
                                  rules_of(form, {kOutput})});
  define<Boxes::scatter>(library, {(name + "_backward(Tensor grad, " + boxes + sizes + sampling +
                                    "bool channels_last=False, Tensor? directions=None) -> Tensor")
                                       .c_str(),
                                   rules_of(form, {"input"})});
  define<Boxes::contract>(library, {(name + "_backward_rois(Tensor grad, Tensor input, " + boxes + sampling +
                                     "Tensor? directions=None) -> Tensor")
                                        .c_str(),
                                    rules_of(form, {"rois"})});
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  define_family<Rectangles<false>>(library, "roi_align", /*has_depth=*/false);
  define_family<Rectangles<true>>(library, "roi_align_rotated", /*has_depth=*/false);
  define_family<Cuboids>(library, "roi_align_3d", /*has_depth=*/true);
}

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
