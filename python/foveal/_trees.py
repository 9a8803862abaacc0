"""Nested lists, tuples and dicts of arguments or results. torch has these functions too, but in a private module."""

from collections.abc import Callable
from typing import Any


def tree_leaves(tree: Any) -> list[Any]:
    if isinstance(tree, (list, tuple, dict)):
        return [leaf for branch in (tree.values() if isinstance(tree, dict) else tree) for leaf in tree_leaves(branch)]
    return [tree]


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """For lists and tuples. The other trees have the first one's structure."""
    if not isinstance(tree, (list, tuple)):
        return function(tree, *others)
    branches = [tree_map(function, *own) for own in zip(tree, *others, strict=True)]
    return branches if isinstance(tree, list) else tuple(branches)
