import importlib.util

import pytest
import torchvision

from adapters.comparison import assert_same_as_original
from foveal._accelerate.patches import Function, Operator
from foveal._accelerate.state import state

# mmcv's stand-in has no original here. test_mmcv.py compares it with values that were recorded.
REPLACEMENTS = [patch for patch in state.patches() if isinstance(patch, (Function, Operator))]
FIRST_SERVED = {
    "torchvision.ops.boxes.box_iou": "0.24",
    "torchvision.transforms.transforms.ElasticTransform.get_params": "0.26",
    "torchvision.transforms.v2._geometry.ElasticTransform.make_params": "0.26",
}


@pytest.mark.parametrize("patch", REPLACEMENTS, ids=lambda patch: getattr(patch, "title", None) or patch.original)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")
def test_values_strides_gradients_and_tangents_are_the_originals(patch):
    if importlib.util.find_spec(patch.library) is None:
        pytest.skip(f"needs {patch.library}")
    if torchvision.__version__ < FIRST_SERVED.get(getattr(patch, "title", ""), "0"):
        pytest.skip("needs a later torchvision")
    assert_same_as_original(patch)
