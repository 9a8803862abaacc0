#include <foveal/connected_components.h>

#include "layer/checks.h"
#include "layer/launch.h"
#include "layer/operator.h"
#include "layer/tensors.h"
#include "ops/connected_components/job.h"

namespace foveal {
namespace ops::connected_components {

using at::Tensor;

std::tuple<Tensor, Tensor> label(const Tensor& masks, bool diagonal, bool by_value) {
  const Checks checks("connected_components");
  checks.rank("masks", masks, masks.defined() && masks.dim() == 4 ? 4 : 3, "(N, H, W) or (N, D, H, W)");
  if (masks.scalar_type() != at::kBool) checks.real("masks", masks);
  const at::TensorOptions options = masks.options().dtype(at::kInt);
  bool is_cleared = true;
  const auto allocate_result = [&] {
    const Tensor zeros = allocate_lazy_zeros(masks.sym_sizes(), options);
    is_cleared = is_cleared && zeros.defined();
    return zeros.defined() ? zeros : allocate(masks.sym_sizes(), options);
  };
  const Tensor labels = allocate_result(), areas = allocate_result();
  if (!needs_values(labels)) return {labels, areas};
  checks.that(masks.numel() / masks.size(0) < INT32_MAX - 1024,
              "masks must have fewer than 2^31 - 1024 pixels in each image, but has the shape ", masks.sizes());

  // An axis of one pixel changes nothing. Without it the rows are longer, and the kernels work by rows.
  std::array<int32_t, 3> extents{1, 1, 1};
  for (int64_t axis = masks.dim() - 1, next = 2; axis > 0; --axis) {
    if (masks.size(axis) > 1) extents[next--] = int32_t(masks.size(axis));
  }
  for_each_part({masks, labels, areas}, 1, is_expanded(masks) ? masks.numel() : 0, [&](at::TensorList part) {
    Tensor bytes = by_value || masks.element_size() == 1 ? part[0] : part[0].to(at::kBool);
    // Kernels compare bits, so -0 becomes 0, and all NaNs become one.
    if (bytes.is_floating_point()) bytes = bytes.add(0.0).nan_to_num_(NAN, INFINITY, -INFINITY);
    bytes = bytes.contiguous();
    launch(masks.device(),
           ComponentsJob{static_cast<const uint8_t*>(bytes.const_data_ptr()), bytes.size(0), extents[0], extents[1],
                         extents[2], diagonal, part[1].data_ptr<int32_t>(), part[2].data_ptr<int32_t>(),
                         by_value ? int(bytes.element_size()) : 0, is_cleared});
  });
  return {labels, areas};
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  define<label>(
      library,
      {.schema = "connected_components(Tensor masks, bool diagonal=True, bool by_value=False) -> (Tensor, Tensor)",
       .has_constant_results = true});
}

}  // namespace ops::connected_components

std::tuple<at::Tensor, at::Tensor> connected_components(const at::Tensor& masks, bool diagonal, bool by_value) {
  return invoke_for_tensors<2>("foveal::connected_components", masks, diagonal, by_value);
}

}  // namespace foveal
