import importlib.util

import pytest

from adapters.comparison import assert_same_as_original
from foveal._accelerate.patches import Function, Operator
from foveal._accelerate.state import state

# mmcv's stand-in has no original here. test_mmcv.py compares it with values that were recorded.
REPLACEMENTS = [patch for patch in state.patches() if isinstance(patch, (Function, Operator))]


@pytest.mark.parametrize("patch", REPLACEMENTS, ids=lambda patch: getattr(patch, "title", None) or patch.original)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")
def test_values_strides_gradients_and_tangents_are_the_originals(patch):
    if importlib.util.find_spec(patch.library) is None:
        pytest.skip(f"needs {patch.library}")
    assert_same_as_original(patch)
