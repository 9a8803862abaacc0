"""Minimal pytree helpers, because torch's are private."""

from collections.abc import Callable
from typing import Any


def tree_leaves(tree: Any) -> list[Any]:
    if isinstance(tree, (list, tuple, dict)):
        return [leaf for branch in (tree.values() if isinstance(tree, dict) else tree) for leaf in tree_leaves(branch)]
    return [tree]


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Maps over nested lists and tuples. `others` must have the structure of `tree`."""
    if not isinstance(tree, (list, tuple)):
        return function(tree, *others)
    branches = [tree_map(function, *own) for own in zip(tree, *others, strict=True)]
    return branches if isinstance(tree, list) else tuple(branches)
