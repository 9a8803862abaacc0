"""Trains torchvision's unmodified Mask R-CNN with a penalty on the gradient of its losses for the image.

That needs the second derivative of roi_align, which one call of foveal.accelerate() supplies.
"""

import torch
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import foveal


def main() -> None:
    foveal.accelerate()

    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d, trainable_layers=5
    )
    model = MaskRCNN(backbone, num_classes=2, min_size=96, max_size=96, box_batch_size_per_image=8)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)

    masks = torch.zeros(1, 96, 96, dtype=torch.uint8)
    masks[:, 20:70, 30:80] = 1
    image = (0.3 * torch.rand(3, 96, 96) + 0.6 * masks).requires_grad_()
    target = {"boxes": torch.tensor([[30.0, 20, 80, 70]]), "labels": torch.tensor([1]), "masks": masks}

    for step in range(6):
        torch.manual_seed(0)  # the same proposals are drawn in each step, so that the figures compare
        loss = torch.stack([*model([image], [target]).values()]).sum()
        (slope,) = torch.autograd.grad(loss, image, create_graph=True)
        penalty = slope.square().sum()
        optimizer.zero_grad()
        (loss + penalty).backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.3f}, penalty {penalty.item():.4f}")


if __name__ == "__main__":
    main()
