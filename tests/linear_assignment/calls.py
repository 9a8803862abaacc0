import torch

import foveal
from support.descriptions import Description, Entry, randn


def linear_assignment(cost, counts):
    return foveal.linear_assignment(cost, counts)


def costs(scale):
    problems, columns = 2 + scale % 2, 3 + 2 * scale
    return randn(problems, 5 + 7 * scale, columns), torch.randint(columns + 1, (problems,))


DESCRIPTION = Description(
    [Entry(linear_assignment, costs, coordinates=(), differentiable=False, has_onnx_form=False)], []
)
