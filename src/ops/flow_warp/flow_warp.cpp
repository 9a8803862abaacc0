#include <foveal/flow_warp.h>

#include "engines/points/sampling.h"
#include "layer/operator.h"

namespace foveal {
namespace ops::flow_warp {

using at::Tensor;

/// `input` is (N, C, [D,] H, W), and `flow` is (N, rank, [D',] H', W'). Returns (N, C, [D',] H', W').
Tensor forward(const Tensor& input, const Tensor& flow, int64_t mode, int64_t padding, MaybeFill fill,
               const std::optional<Tensor>& directions, bool contiguous) {
  Sampling sampling(Checks("flow_warp"), input, mode, padding, geometry::Units::kPixels, fill, directions);
  sampling.read_grid("flow", flow, /*is_flow=*/true);
  return sampling.gather_grid(contiguous);
}

std::tuple<Tensor, Tensor> backward(const Tensor& grad, const Tensor& input, const Tensor& flow, int64_t mode,
                                    int64_t padding, const c10::List<bool>& output_mask, MaybeFill fill,
                                    std::optional<bool> channels_last, const std::optional<Tensor>& directions) {
  Sampling sampling(Checks("flow_warp_backward"), input, mode, padding, geometry::Units::kPixels, fill, directions);
  sampling.read_grid("flow", flow, /*is_flow=*/true);
  return sampling.backward_grid(grad, output_mask, channels_last);
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  const Form form = sampling_form("foveal::flow_warp", "foveal::flow_warp_backward", "flow");
  define<forward>(library, {"flow_warp(Tensor input, Tensor flow, int interpolation_mode, int padding_mode, "
                            "float[]? fill=None, Tensor? directions=None, bool contiguous=False) -> Tensor",
                            rules_of(form, {kOutput})});
  define<backward>(library, {"flow_warp_backward(Tensor grad, Tensor input, Tensor flow, int interpolation_mode, "
                             "int padding_mode, bool[] output_mask, float[]? fill=None, bool? channels_last=None, "
                             "Tensor? directions=None) -> (Tensor, Tensor)",
                             rules_of(form, {"input", "flow"})});
}

}  // namespace ops::flow_warp

at::Tensor flow_warp(const at::Tensor& input, const at::Tensor& flow, int64_t interpolation_mode, int64_t padding_mode,
                     at::ArrayRef<double> fill) {
  return invoke_for_tensor("foveal::flow_warp", input, flow, interpolation_mode, padding_mode, fill);
}

std::tuple<at::Tensor, at::Tensor> flow_warp_backward(const at::Tensor& grad, const at::Tensor& input,
                                                      const at::Tensor& flow, int64_t interpolation_mode,
                                                      int64_t padding_mode, at::ArrayRef<double> fill,
                                                      std::array<bool, 2> output_mask) {
  return invoke_for_tensors<2>("foveal::flow_warp_backward", grad, input, flow, interpolation_mode, padding_mode,
                               output_mask, fill);
}

}  // namespace foveal
