"""The focal losses and synchronised batch normalisation, in plain tensor operations."""

import torch
from torch import Tensor

from foveal._accelerate.adapters._boxes import widened
from foveal._accelerate.stand_in import write_into
from foveal._accelerate.stand_ins._shared.focal_loss import focal_loss, focal_slope
from foveal._accelerate.stand_ins.mmcv.extension import EXTENSION


def _weighted(terms: Tensor, classes: Tensor, weights: Tensor) -> Tensor:
    return terms * weights[classes, None] if weights.numel() else terms


@EXTENSION.serves("sigmoid_focal_loss")
def sigmoid_focal_loss_forward(
    logits: Tensor, classes: Tensor, weights: Tensor, output: Tensor, **options: float
) -> None:
    output.copy_(_weighted(focal_loss(logits, classes, **options), classes, weights))


@EXTENSION.serves("sigmoid_focal_loss")
def sigmoid_focal_loss_backward(
    logits: Tensor, classes: Tensor, weights: Tensor, derivatives: Tensor, **options: float
) -> None:
    derivatives.copy_(_weighted(focal_slope(logits, classes, **options), classes, weights))


def _truth(softmax: Tensor, classes: Tensor, weights: Tensor, alpha: float) -> tuple[Tensor, Tensor, Tensor]:
    """Its probability, the logarithm of that, and the row's weight. A negative class has none."""
    probability = widened(softmax).gather(1, classes.clamp(min=0)[:, None])
    weight = _weighted(alpha * (classes >= 0).to(probability.dtype)[:, None], classes.clamp(min=0), weights)
    return probability, probability.clamp(min=torch.finfo(torch.float32).tiny).log(), weight


@EXTENSION.serves("softmax_focal_loss")
def softmax_focal_loss_forward(
    softmax: Tensor, classes: Tensor, weights: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    probability, logarithm, weight = _truth(softmax, classes, weights, alpha)
    output.copy_(-(weight * (1 - probability) ** gamma * logarithm)[:, 0])


@EXTENSION.serves("softmax_focal_loss")
def softmax_focal_loss_backward(
    softmax: Tensor, classes: Tensor, weights: Tensor, _scratch: Tensor, derivatives: Tensor, gamma: float, alpha: float
) -> None:
    probability, logarithm, weight = _truth(softmax, classes, weights, alpha)
    rest = 1 - probability
    slope = weight * rest**gamma * (gamma * probability * logarithm / rest.masked_fill(rest == 0, 1) - 1)
    is_target = classes[:, None] == torch.arange(softmax.size(1), device=softmax.device)
    derivatives.copy_(slope * (is_target.to(softmax.dtype) - softmax))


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
