"""The sigmoid focal loss of each logit, and its derivative."""

import torch
from torch import Tensor
from torch.nn import functional


def _terms(logits: Tensor, classes: Tensor, gamma: float, alpha: float) -> tuple[Tensor, Tensor, Tensor]:
    """The sign that points to the truth, the truth's log-probability, and its weight."""
    is_target = classes[:, None] == torch.arange(logits.size(1), device=logits.device)
    signs = 2 * is_target.to(logits.dtype) - 1
    focus = (gamma * functional.logsigmoid(-signs * logits)).exp()
    return signs, functional.logsigmoid(signs * logits), torch.where(is_target, alpha * focus, (1 - alpha) * focus)


def focal_loss(logits: Tensor, classes: Tensor, gamma: float, alpha: float) -> Tensor:
    """A class that has no logit is the background."""
    _, logarithm, weight = _terms(logits, classes, gamma, alpha)
    return -weight * logarithm


def focal_slope(logits: Tensor, classes: Tensor, gamma: float, alpha: float) -> Tensor:
    signs, logarithm, weight = _terms(logits, classes, gamma, alpha)
    return signs * weight * (gamma * logarithm.exp() * logarithm + logarithm.expm1())
