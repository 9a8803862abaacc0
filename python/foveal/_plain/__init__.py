"""The operators in plain tensor operations, as a user would write them without foveal, and sample calls of each.

`foveal check` and the tests compare with these, the benchmarks time them, and `operators/` makes them the last back
end. `import foveal` does not load them.
"""

from foveal._plain import boxes, deformable, regions, sampling
from foveal._plain.boxes import *  # noqa: F403
from foveal._plain.deformable import *  # noqa: F403
from foveal._plain.regions import *  # noqa: F403
from foveal._plain.sampling import *  # noqa: F403

SAMPLES = [*regions.SAMPLES, *boxes.SAMPLES, *sampling.SAMPLES, *deformable.SAMPLES]
