"""A gradient penalty that flows through the boxes, into the layer that proposed them.

The layer proposes a box, torchvision's roi_align crops it, and the only loss is the steepness of the crop's mean for
that box. So the layer learns to put its box on the level point of a saddle, and all of its gradient is a second
derivative.
"""

import torch
from torchvision.ops import roi_align

import foveal


def main() -> None:
    foveal.accelerate(box_gradients=True)

    torch.manual_seed(0)
    saddles = 16 + 8 * torch.rand(32, 2)
    pixels = torch.arange(40.0)
    # Bilinear samples have only a mixed second derivative, and a saddle is the shape that has it.
    across, down = pixels - saddles[:, :1, None], pixels[:, None] - saddles[:, 1:, None]
    maps = (across * down)[:, None] / 10
    propose = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(propose.parameters(), lr=0.1)

    for step in range(301):
        centres = 20 + propose(saddles - 20)
        boxes = torch.cat([torch.arange(32.0)[:, None], centres - 3, centres + 3], dim=1)
        means = roi_align(maps, boxes, 3, sampling_ratio=2).mean(dim=(1, 2, 3))
        (slope,) = torch.autograd.grad(means.sum(), centres, create_graph=True)
        penalty = slope.square().sum(dim=1).mean()
        optimizer.zero_grad()
        penalty.backward()
        optimizer.step()
        if step % 100 == 0:
            distance = (centres - saddles).norm(dim=1).mean()
            print(f"step {step}: penalty {penalty.item():.5f}, distance {distance.item():.3f}")


if __name__ == "__main__":
    main()
