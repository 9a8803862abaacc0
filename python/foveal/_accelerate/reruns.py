"""Serving a call with the original's own code, in which a few names stand for foveal's parts.

The original then still checks the arguments and keeps the metadata, so an adapter repeats none of that.
"""

from collections.abc import Callable, Sequence
from typing import Any

from foveal._accelerate.patches import Function
from foveal._overlays import rebound


class Invocation:
    """One call of an original. An adapter may change its arguments, which go by name."""

    def __init__(self, original: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.original, self.module = original, original.__globals__
        self.arguments = dict(zip(original.__code__.co_varnames, arguments, strict=False)) | keywords

    def run(self, **names: Any) -> Any:
        return rebound(self.original, **names)(**self.arguments)


class Rerun(Function):
    """`serve` takes an Invocation. It may raise Unserved only while the original has changed nothing yet.

    `names` are those that it replaces, or of whose meaning it must be sure.
    """

    def __init__(
        self,
        module: str,
        name: str,
        operator: str,
        serve: Callable[[Invocation], Any],
        names: Sequence[str],
        **options: Any,
    ) -> None:
        def invoke(*arguments: Any, **keywords: Any) -> Any:
            return serve(Invocation(self.original, arguments, keywords))

        super().__init__(module, name, operator, invoke, judged=object, names=names, **options)
        self.parameters = None  # it takes whichever the original has
