#include "core/tensor_view.h"
#include "engines/suppression/cuda/score_order.h"

namespace foveal::cuda {

void sort_keys(c10::Device device, const View& keys, const View& order) {
  tensor_of(order, device).copy_(tensor_of(keys, device).argsort(/*stable=*/true, /*dim=*/-1));
}

}  // namespace foveal::cuda
