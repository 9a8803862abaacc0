"""What several compiled extensions have in common, because they were copied from one another.

Their kernels skip a bilinear sample whose position is -1 or below, and so give it no derivative. foveal's is the
right-hand one, which at exactly -1 is not zero. With a padding of 1 and fresh offsets of zero, all samples along the
top and the left lie just there. So the stand-ins clear those. A NaN position fails the originals' test of the
bounds too, so they skip that sample.

Arguments that only tune the original's kernels, or repeat a size, are passed over.
"""

import torch

from foveal._library import is_loaded


def has_cuda() -> bool:
    return torch.ops.foveal._has_cuda() if is_loaded else torch.version.cuda is not None


def cuda_version() -> str | None:
    return torch.version.cuda if has_cuda() else "not available"
