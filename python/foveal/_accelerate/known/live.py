"""Whether the functions in this process are the tested ones. A program can replace them without editing a file."""

import __future__

import ast
import contextlib
import functools
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from foveal._accelerate.known.source import PLUMBING, Closure, Definition, Library, MissingDefinition, Reference

DIGESTS = Path(__file__).with_name("digests.json")


class Unknown(Exception):
    """Leaves a patch out, because the library is not as the adapter knows it."""


@functools.cache
def _tested() -> dict[str, dict[str, str]]:
    return json.loads(DIGESTS.read_text())


def _read_imported(name: str) -> tuple[str, bool] | None:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    text = None
    with contextlib.suppress(ImportError):  # which a loader raises if it has no source
        text = spec.loader.get_source(name) if spec and hasattr(spec.loader, "get_source") else None
    return None if spec is None or text is None else (text, spec.submodule_search_locations is not None)


@functools.cache
def installed(name: str) -> Library:
    """Clear this cache after use, because syntax trees are large."""
    return Library(name, _read_imported)


def _behaviour(code: CodeType) -> tuple[Any, ...]:
    constants = [_behaviour(x) if isinstance(x, CodeType) else (type(x), x) for x in code.co_consts]
    return code.co_code, code.co_names, code.co_varnames, constants


def _compiled(library: Library, definition: Definition) -> dict[str, tuple[Any, ...]]:
    """The behaviour of its function, or of each method of its class, by name."""
    module, top = library.module(definition.module), definition.name.partition(".")[0]
    assert module is not None
    # The module's imports change how calls are compiled. Its other definitions only take time.
    body = [node for node in module.tree.body if getattr(node, "name", top) == top]
    is_lazy = "annotations" in module.bindings
    flags = __future__.annotations.compiler_flag if is_lazy else 0
    code = compile(ast.Module(body, []), definition.module, "exec", flags, dont_inherit=True)

    def inner(outer: CodeType) -> dict[str, CodeType]:
        return {x.co_name: x for x in outer.co_consts if isinstance(x, CodeType)}

    for name in definition.name.split("."):
        code = inner(code)[name]
    if not isinstance(definition.node, ast.ClassDef):
        return {"": _behaviour(code)}
    methods = [node.name for node in definition.node.body if isinstance(node, ast.FunctionDef)]
    return {name: _behaviour(inner(code)[name]) for name in methods if methods.count(name) == 1}


def _constant_defaults(node: ast.AST) -> dict[int, Any]:
    """By their places among a function's defaults."""
    defaults = node.args.defaults if isinstance(node, ast.FunctionDef) else []
    return {place: own.value for place, own in enumerate(defaults) if isinstance(own, ast.Constant)}


def _has_defaults(function: FunctionType, expected: dict[int, Any]) -> bool:
    actual = dict(enumerate(function.__defaults__ or ()))
    return all(type(actual.get(place)) is type(own) and actual.get(place) == own for place, own in expected.items())


def _home_of(value: Any) -> str:
    """The library that has defined an object. A wrapper can copy a function's __module__, but not its globals."""
    name = value.__globals__.get("__name__") if isinstance(value, FunctionType) else type(value).__module__
    return str(name).partition(".")[0]


def _only_guards(wrapper: Any) -> bool:
    """Whether a decorator has made it that passes its call on, as no_grad() and transformers' requires() do."""
    return _home_of(wrapper) == "torch" or getattr(wrapper, "__globals__", {}).get("__name__") in PLUMBING


def _without_fx(value: Any) -> Any:
    """While torch.fx or torch.export traces, it wraps the functions that a library has marked with torch.fx.wrap."""
    while isinstance(value, FunctionType) and value.__globals__.get("__name__") == "torch.fx._symbolic_trace":
        value = getattr(value, "__wrapped__", None)
    return value


class Watch:
    """Finds a tested function, and notices if one of its helpers is replaced later.

    Args:
        roots: Its (module, name), and then those of functions that its callers hand to it.
        names: The only helpers that matter, if not all do.
    """

    def __init__(self, roots: Sequence[tuple[str, str]], names: Sequence[str] | None = None) -> None:
        self.module, self.name = roots[0]
        self.library, self.title = self.module.partition(".")[0], ".".join(roots[0])
        library = installed(self.library)
        try:
            closure = Closure(library, roots, names)
        except MissingDefinition as error:
            raise Unknown(f"{error} is missing, or has no source") from None
        if closure.digest() not in _tested().get(self.title, ()):
            raise Unknown(f"{self.title} is edited, or of an untested version")
        scopes = [own for own in closure.definitions if isinstance(own.node, (ast.FunctionDef, ast.ClassDef))]
        self._behaviours = {(own.module, own.name): _compiled(library, own) for own in scopes}
        self._defaults = {(own.module, own.name): _constant_defaults(own.node) for own in scopes}
        self._uses = list({(own.module, own.path): self._without_tree(own) for own in closure.references}.items())
        owner = self.name.rpartition(".")[0]
        self.methods = [own.name.partition(".")[2] for own in scopes[1:] if own.name.startswith(f"{owner}.")]
        self._bindings: list[tuple[Any, str, Any]] = []
        self._codes: list[tuple[FunctionType, tuple[CodeType, Any]]] = []

    @staticmethod
    def _without_tree(reference: Reference) -> tuple[str, str] | str | float | None:
        """A function or a class as its (module, name), and a number as its value."""
        target = reference.target
        if not isinstance(target, Definition):
            return target
        if isinstance(target.node, (ast.FunctionDef, ast.ClassDef)):
            return target.module, target.name
        value = getattr(getattr(target.node, "value", None), "value", None)
        return value if type(value) is float else None

    def current(self) -> Any:
        """Whatever goes by the function's name now."""
        function: Any = sys.modules.get(self.module)
        for part in self.name.split("."):
            function = getattr(function, part, None)
        while hasattr(function, "__wrapped__") and _only_guards(function):
            function = function.__wrapped__
        return function

    def find(self) -> FunctionType:
        """The function, unless it or a helper is not the one in the source."""
        function = self.current()
        if not isinstance(function, FunctionType) or not self._runs(function, (self.module, self.name), ""):
            raise Unknown(f"{self.title} has been replaced")
        if self._bindings and self.changed() is None:
            return function
        bindings: list[tuple[Any, str, Any]] = []
        codes: list[tuple[FunctionType, tuple[CodeType, Any]]] = []
        for (module, path), target in self._uses:
            value: Any = sys.modules[module]
            for name in path:
                if not isinstance(value, (ModuleType, type)) or name not in vars(value):
                    break  # as within torch.ops
                bindings.append((vars(value), name, value := vars(value)[name]))
            if not self._fits(value, target, bindings, codes):
                raise Unknown(f"{self.title} calls {'.'.join(path)}, which has been replaced")
        distinct = {(id(space), name): (space, name, value) for space, name, value in bindings}
        self._bindings = [
            own for own in distinct.values() if callable(own[2]) or isinstance(own[2], (ModuleType, float))
        ]
        self._codes = [own for own in dict(codes).items() if own[0] is not function]
        return function

    def _runs(self, function: FunctionType, key: tuple[str, str], method: str) -> bool:
        is_at_home = function.__globals__ is vars(sys.modules[key[0]])
        return is_at_home and _behaviour(function.__code__) == self._behaviours[key][method]

    def _fits(self, value: Any, target: Any, bindings: list[Any], codes: list[Any]) -> bool:
        trusted = self.library, "torch", "builtins", *sys.stdlib_module_names
        if isinstance(target, float):
            return value == target
        if not isinstance(target, tuple):
            # Something of another library, such as torch.cat or math.cos, must still come from there.
            home = target.partition(".")[0] if isinstance(target, str) else self.library
            return home == self.library or _home_of(value) in (
                home,
                "torch",
                "pybind11_builtins",
                *sys.stdlib_module_names,
            )
        for method in self._behaviours[target]:
            own: Any = getattr(value, "__dict__", {}).get(method) if method else value
            if method:
                bindings.append((getattr(value, "__dict__", {}), method, own))
            own = getattr(own, "fget", None) or getattr(own, "__func__", own)
            while hasattr(own, "__wrapped__") and _home_of(own) in trusted:  # the library's own decorators
                own = own.__wrapped__
            if not isinstance(own, FunctionType) or not self._runs(own, target, method):
                return False
            if not method and not _has_defaults(own, self._defaults[target]):
                return False
            codes.append((own, (own.__code__, own.__defaults__)))
        return True

    def changed(self) -> str | None:
        """The name of a helper that has been replaced since find()."""
        for namespace, name, value in self._bindings:
            if namespace.get(name) is not value and _without_fx(namespace.get(name)) is not value:
                return name
        for function, (code, defaults) in self._codes:
            if function.__code__ is not code or function.__defaults__ is not defaults:
                return function.__name__
        return None

    def override_in(self, instance: Any) -> str | None:
        """For a method, the name of a helper for which this instance has another."""
        owner = getattr(sys.modules[self.module], self.name.partition(".")[0])
        for name in self.methods:
            own, known = getattr(instance, name), vars(owner)[name]
            if getattr(own, "__func__", own) is not getattr(known, "__func__", known):
                return name
        return None
