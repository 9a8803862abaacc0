"""Features that rest on private parts of torch or of an exporter. If a part has moved, only its feature is lost."""

import contextlib
import itertools
import traceback
from collections.abc import Iterator

lost: dict[str, str] = {}
"""For each feature that is missing, the error that cost it."""


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]


def is_the_programs(error: Exception) -> bool:
    """Whether an error only passes through foveal: a timeout, a signal handler's, or checkpointing's early stop."""
    if isinstance(error, TimeoutError) or type(error).__module__ == "torch.utils.checkpoint":
        return True
    for (caller, _), (callee, _) in itertools.pairwise(traceback.walk_tb(error.__traceback__)):
        values = [own for value in callee.f_locals.values() for own in (value if type(value) is tuple else [value])]
        if any(value is caller for value in values):  # a handler is given the frame that it interrupts
            return True
    return False


@contextlib.contextmanager
def optional(feature: str) -> Iterator[None]:
    """Around a block, or as a function's decorator."""
    try:
        yield
    except Exception as error:
        if is_the_programs(error):
            raise
        lost[feature] = describe(error)
