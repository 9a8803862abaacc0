"""The focal loss and synchronised batch normalisation, in plain tensor operations."""

import torch
from torch import Tensor
from torch.nn import functional

from foveal._accelerate.adapters._boxes import widened
from foveal._accelerate.stand_in import write_into
from foveal._accelerate.stand_ins.mmcv.extension import EXTENSION


def focal_loss(logits: Tensor, classes: Tensor, weights: Tensor, gamma: float, alpha: float) -> Tensor:
    """For each logit. A class beyond the last is the background."""
    is_target = classes[:, None] == torch.arange(logits.size(1), device=logits.device)
    toward_truth = torch.where(is_target, logits, -logits)
    loss = -functional.logsigmoid(toward_truth) * (gamma * functional.logsigmoid(-toward_truth)).exp()
    loss = torch.where(is_target, alpha * loss, (1 - alpha) * loss)
    return loss * weights[classes, None] if weights.numel() else loss


@EXTENSION.serves("sigmoid_focal_loss")
def sigmoid_focal_loss_forward(
    logits: Tensor, classes: Tensor, weights: Tensor, output: Tensor, **options: float
) -> None:
    output.copy_(focal_loss(logits, classes, weights, **options))


@EXTENSION.serves("sigmoid_focal_loss")
def sigmoid_focal_loss_backward(
    logits: Tensor, classes: Tensor, weights: Tensor, derivatives: Tensor, **options: float
) -> None:
    with torch.enable_grad():
        own = logits.detach().requires_grad_()
        total = focal_loss(own, classes, weights, **options).sum()
    write_into([derivatives], torch.autograd.grad(total, own))


# mmcv's Python sums the statistics over all processes. These get an (N, C, pixels) input, and float32 for each channel.


@EXTENSION.serves("sync_bn")
def sync_bn_forward_mean(input: Tensor, mean: Tensor) -> None:
    mean.copy_(input.mean((0, 2), dtype=mean.dtype))


@EXTENSION.serves("sync_bn")
def sync_bn_forward_var(input: Tensor, mean: Tensor, variance: Tensor) -> None:
    variance.copy_((input - mean[:, None]).square_().mean((0, 2)))


@EXTENSION.serves("sync_bn")
def sync_bn_forward_output(*tensors: Tensor, eps: float, momentum: float, group_size: int) -> None:
    input, mean, variance, weight, bias, running_mean, running_variance, normalised, deviation, output = tensors
    deviation.copy_((variance + eps).sqrt())
    normalised.copy_(input).sub_(mean[:, None]).div_(deviation[:, None])
    output.copy_(torch.addcmul(bias[:, None], normalised, weight[:, None]))
    count = input.size(0) * input.size(2) * group_size
    running_mean.mul_(1 - momentum).add_(momentum * mean)
    running_variance.mul_(1 - momentum).add_(momentum * variance * (count / (count - 1 + (count == 1))))


@EXTENSION.serves("sync_bn")
def sync_bn_backward_param(grad: Tensor, normalised: Tensor, for_weight: Tensor, for_bias: Tensor) -> None:
    write_into([for_weight, for_bias], [(grad * normalised).sum((0, 2)), widened(grad).sum((0, 2))])


@EXTENSION.serves("sync_bn")
def sync_bn_backward_data(*tensors: Tensor) -> None:
    grad, weight, for_weight, for_bias, normalised, deviation, result = tensors
    shared = torch.addcmul(for_bias[:, None], normalised, for_weight[:, None]) / (grad.size(0) * grad.size(2))
    result.copy_((grad - shared) * (weight / deviation)[:, None])
