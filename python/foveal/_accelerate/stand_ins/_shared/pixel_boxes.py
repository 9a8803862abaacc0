"""maskrcnn-benchmark's suppression. Its boxes include their high corners, and it returns indices in rising order."""

import torch
from torch import Tensor

from foveal._accelerate.adapters._boxes import as_compared, at_or_above, grown
from foveal._accelerate.stand_in import kernels


def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """Only its CPU kernel also suppresses an overlap that equals the threshold."""
    limit = (at_or_above if boxes.is_cpu else as_compared)(threshold, torch.float32)
    return kernels.nms(grown(boxes.reshape(-1, 4), 1), scores, limit).sort().values


def ml_nms(boxes: Tensor, scores: Tensor, labels: Tensor, threshold: float) -> Tensor:
    limit = as_compared(threshold, torch.float32)
    return kernels.batched_nms(grown(boxes.reshape(-1, 4), 1), scores, labels.long(), limit).sort().values
