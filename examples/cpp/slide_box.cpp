// Slides a box up a hill by gradient ascent on its corners.
#include <ATen/ATen.h>
#include <foveal/foveal.h>
#include <torch/csrc/autograd/autograd.h>

#include <cstdio>

int main() {
  const at::Tensor pixels = at::arange(32.0);
  const at::Tensor hill = -((pixels - 20).square().view({1, 1, 1, 32}) + (pixels - 12).square().view({1, 1, 32, 1}));
  const at::Tensor start = at::tensor({0.F, -3.F, -3.F, 3.F, 3.F}).view({1, 5});
  const at::Tensor centre = at::tensor({8.F, 24.F}).requires_grad_();

  for (int step = 0; step < 30; ++step) {
    const at::Tensor box = start + at::cat({at::zeros(1), centre, centre});
    const at::Tensor height = foveal::roi_align(hill, box, /*spatial_scale=*/1, 3, 3, /*sampling_ratio=*/2, false);
    centre.detach().add_(torch::autograd::grad({height.mean()}, {centre})[0], 0.2);
  }
  std::printf("The top is near (%.0f, %.0f)\n", centre[0].item<double>(), centre[1].item<double>());
}
