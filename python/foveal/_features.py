"""Features that rest on private parts of torch or of an exporter. If a part has moved, only its feature is lost."""

import contextlib
from collections.abc import Iterator

lost: dict[str, str] = {}
"""For each feature that is missing, the error that cost it."""


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]


@contextlib.contextmanager
def optional(feature: str) -> Iterator[None]:
    """Around a block, or as a function's decorator."""
    try:
        yield
    except Exception as error:
        lost[feature] = describe(error)
