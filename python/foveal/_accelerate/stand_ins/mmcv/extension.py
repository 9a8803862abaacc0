"""The functions of mmcv's compiled module, with its arguments and conventions. Most fill tensors of their caller's."""

from foveal._accelerate.stand_in import StandIn
from foveal._accelerate.stand_ins._shared import cuda_version

EXTENSION = StandIn("mmcv._ext", is_required=True)
EXTENSION.members.update(get_compiler_version=lambda: "foveal", get_compiling_cuda_version=cuda_version)
