"""The functions of mmcv's compiled module, with its arguments and conventions. Most fill tensors of their caller's."""

from foveal._adapters._extensions import cuda_version
from foveal._stand_in import StandIn

EXTENSION = StandIn("mmcv._ext", is_required=True)
EXTENSION.members.update(get_compiler_version=lambda: "foveal", get_compiling_cuda_version=cuda_version)
