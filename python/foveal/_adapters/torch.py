"""PyTorch's grid_sample."""

import contextlib
from collections.abc import Iterator

from foveal._routing import redirect


@contextlib.contextmanager
def adapted() -> Iterator[None]:
    redirect("aten::grid_sampler_2d", "grid_sample")
    redirect("aten::grid_sampler_3d", "grid_sample")
    yield
