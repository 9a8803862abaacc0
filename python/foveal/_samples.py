"""The sample calls of all operators, for `foveal check` and the tests. `import foveal` does not load them."""

from foveal._ops import import_from_each
from foveal._ops._sample import Sample

__all__ = ["SAMPLES", "Sample"]

SAMPLES: list[Sample] = [sample for module in import_from_each("sample") for sample in module.SAMPLES]
