"""The core of DCNv3 and DCNv4."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from foveal._accelerate.adapters._boxes import widened
from foveal._accelerate.stand_in import StandIn, kernels

_OFF_THE_MAP = -6e4  # which float16 holds


class Window(NamedTuple):
    """In the order of the originals' arguments. Offsets are (N, H', W', groups, K, 2), and masks lack the last axis."""

    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    pad_h: int
    pad_w: int
    dilation_h: int
    dilation_w: int
    groups: int
    depth: int
    offset_scale: float
    remove_center: int = 0

    @property
    def taps(self) -> int:
        return self.kernel_h * self.kernel_w - self.remove_center

    def aggregate(self, input: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
        return kernels.deform_aggregate(input, *self._with_centre(offset, mask), *self._options(), None, False)

    def aggregate_back(self, grad: Tensor, input: Tensor, offset: Tensor, mask: Tensor) -> list[Tensor]:
        offset, mask = self._with_centre(offset, mask)
        for_input, *others = kernels.deform_aggregate_backward(
            grad, input, offset, mask, *self._options(), [True] * 3, None, False
        )
        others[0].masked_fill_(self._is_skipped(offset), 0)
        if self.remove_center:
            others = [
                torch.cat([own[:, :, :, :, : self._centre()], own[:, :, :, :, self._centre() + 1 :]], 4)
                for own in others
            ]
        return [for_input, *others]

    def _options(self) -> tuple[list[int], list[int], list[int], list[int], float]:
        kernel, stride, padding, dilation = ([int(self[i]), int(self[i + 1])] for i in range(0, 8, 2))
        return kernel, stride, padding, dilation, self.offset_scale

    def _centre(self) -> int:
        return self.kernel_w // 2 * self.kernel_h + self.kernel_h // 2

    def _with_centre(self, offset: Tensor, mask: Tensor) -> list[Tensor]:
        """Puts a tap that reads nothing in the place of a removed one."""
        if not self.remove_center:
            return [offset, mask]
        whole = []
        for own, value in ((offset, _OFF_THE_MAP), (mask, 0)):
            before, after = own.tensor_split([self._centre()], 4)
            whole.append(torch.cat([before, own.new_full((*own.shape[:4], 1, *own.shape[5:]), value), after], 4))
        return whole

    def _is_skipped(self, offset: Tensor) -> Tensor:
        """Which samples lie at -1 or below."""
        taps, is_off = torch.arange(offset.size(4), device=offset.device), []
        for axis, steps in enumerate((taps % self.kernel_h, taps // self.kernel_h)):  # y, and then x
            kernel, stride, padding, dilation = (int(own) for own in self[axis:8:2])
            half, places = dilation * (kernel - 1) // 2, torch.arange(offset.size(1 + axis), device=offset.device)
            starts = (places * stride + (half - padding) - half * self.offset_scale).view(-1, *[1] * (3 - axis))
            is_off.append(starts + (steps * dilation + widened(offset[..., 1 - axis])) * self.offset_scale <= -1)
        return (is_off[0] | is_off[1]).unsqueeze(-1)


def _by_group(window: Window, offset: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    return offset.unflatten(3, (window.groups, window.taps, 2)), mask.unflatten(3, (window.groups, window.taps))


def dcnv3_forward(input: Tensor, offset: Tensor, mask: Tensor, *options: Any) -> Tensor:
    """After the window come im2col_step and, from version 1.1 on, remove_center."""
    window = Window(*options[:11], *options[12:])
    return window.aggregate(input, *_by_group(window, offset, mask))


def dcnv3_backward(input: Tensor, offset: Tensor, mask: Tensor, *options: Any) -> list[Tensor]:
    """Here the result's gradient comes before im2col_step."""
    window = Window(*options[:11], *options[13:])
    return [own.flatten(3) for own in window.aggregate_back(options[11], input, *_by_group(window, offset, mask))]


def with_dcnv3(stand_in: StandIn) -> StandIn:
    stand_in.serves("deform_aggregate")(dcnv3_forward)
    stand_in.serves("deform_aggregate")(dcnv3_backward)
    return stand_in
