"""A function and its helpers, as a library's source defines them. This file needs only the standard library."""

import ast
import hashlib
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Reader = Callable[[str], tuple[str, bool] | None]
"""From a module's name, its text and whether it is a package."""

Names = frozenset[str] | None
"""The only names whose uses are followed, or None for all."""

_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef
_SCOPES = *_FUNCTIONS, ast.ClassDef
_WITHOUT_EFFECT = "annotation", "returns", "type_comment", "type_params", "kind", "ctx"
# These modules and functions only convert, look up or dispatch, and lead to much of their libraries. They are known by
# their names, as another library's would be.
PLUMBING = (
    "monai.utils.type_conversion",
    "torchvision.transforms.v2._utils",
    "torchvision.transforms.v2.functional._misc.gaussian_blur",
    "transformers.utils.import_utils",
)


class MissingDefinition(Exception):
    pass


def _is_docstring_or_annotation(node: Any) -> bool:
    """A docstring, or an annotation alone."""
    if isinstance(node, ast.AnnAssign):
        return node.value is None
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def canonical(node: Any) -> Any:
    """A syntax tree as nested tuples, without what has no effect. Unlike ast.dump, it is the same in every Python."""
    if isinstance(node, list):
        return tuple(canonical(member) for member in node if not _is_docstring_or_annotation(member))
    if isinstance(node, ast.AnnAssign):
        return canonical(ast.Assign([node.target], node.value))  # type: ignore[arg-type]
    if isinstance(node, ast.JoinedStr):  # Python 3.12 cuts an f-string's text into other pieces
        return "f-string", canonical([part.value for part in node.values if isinstance(part, ast.FormattedValue)])
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, canonical(value)) for name, value in ast.iter_fields(node) if name not in _WITHOUT_EFFECT]
    return type(node).__name__, *sorted(field for field in fields if field[1] not in (None, ()))


@dataclass(frozen=True)
class Definition:
    """A function, a class or a constant at the top of a module, or a method."""

    module: str
    name: str  # with its class, if it has one
    node: ast.stmt


@dataclass(frozen=True)
class Reference:
    """A name, and the attributes after it, as some code in `module` uses it."""

    module: str
    path: tuple[str, ...]
    target: Definition | str | None  # a string names a module, or something of another library


def _paths(node: Any) -> Iterator[tuple[str, ...]]:
    """The dotted names that running this code reads."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id, *attributes
        return
    for field, value in ast.iter_fields(node):
        if field not in (*_WITHOUT_EFFECT, "decorator_list"):
            for child in value if isinstance(value, list) else [value]:
                yield from _paths(child) if isinstance(child, ast.AST) else ()


def _local_names(node: ast.AST) -> set[str]:
    names = set()
    for own in ast.walk(node):
        if isinstance(own, ast.arg):
            names.add(own.arg)
        elif isinstance(own, ast.Name) and isinstance(own.ctx, ast.Store):
            names.add(own.id)
    return names


class Module:
    """What the top of a module binds."""

    def __init__(self, name: str, text: str, is_package: bool) -> None:
        self.name, self.package = name, name if is_package else name.rpartition(".")[0]
        self.tree = ast.parse(text)
        self.bindings: dict[str, list[ast.stmt | str]] = {}  # a string is the full name of an import
        self.starred: list[str] = []
        for statement in self.tree.body:
            self._bind(statement, statement)

    def _bind(self, node: ast.AST, statement: ast.stmt) -> None:
        """A name that is bound within an `if` or a `try` stands for that whole statement."""

        def add(name: str, value: ast.stmt | str) -> None:
            self.bindings.setdefault(name, []).append(value if node is statement else statement)

        if isinstance(node, _SCOPES):
            if not any(ast.unparse(decorator).endswith("overload") for decorator in node.decorator_list):
                add(node.name, node)
        elif isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                add(alias.asname or top, alias.name if alias.asname else top)
        elif isinstance(node, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), self.package)
            for alias in node.names:
                if alias.name == "*":
                    self.starred.append(origin)
                else:
                    add(alias.asname or alias.name, f"{origin}.{alias.name}")
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if isinstance(target, ast.Name) and node.value is not None:
                    add(target.id, node)
        else:
            for child in ast.iter_child_nodes(node):
                self._bind(child, statement)


class Library:
    def __init__(self, name: str, read: Reader) -> None:
        self.name, self._read = name, read
        self._modules: dict[str, Module | None] = {}
        self._studied: dict[tuple[Definition, Names], tuple[str, list[Reference]]] = {}

    def module(self, name: str) -> Module | None:
        if name not in self._modules:
            found = self._read(name)
            self._modules[name] = found and Module(name, *found)
        return self._modules[name]

    def find(self, dotted: str, asking: tuple[str, ...] = ()) -> Definition | str | None:
        """What a full name stands for, after all imports are followed. None if it is bound more than once."""
        parent, _, name = dotted.rpartition(".")
        if not parent or parent.partition(".")[0] != self.name or parent in PLUMBING or dotted in PLUMBING:
            return dotted
        if dotted in asking:  # a compiled module, which its package's own modules import and export again
            return None
        module, asking = self.module(parent), (*asking, dotted)
        bindings = set(module.bindings.get(name, ())) if module else set()
        if len(bindings) > 1:
            return None
        if bindings and (binding := bindings.pop()) != dotted:
            return (
                Definition(parent, name, binding) if isinstance(binding, ast.stmt) else self.find(str(binding), asking)
            )
        if self._read(dotted) is not None:
            return dotted
        return (
            next(filter(None, (self.find(f"{origin}.{name}", asking) for origin in module.starred)), None)
            if module
            else None
        )

    def definition(self, module: str, name: str) -> Definition:
        owner, _, method = name.partition(".")
        found = self.find(f"{module}.{owner}")
        if isinstance(found, Definition) and not method:
            return found
        for node in getattr(getattr(found, "node", None), "body", ()):
            if isinstance(found, Definition) and isinstance(node, _FUNCTIONS) and node.name == method:
                return Definition(found.module, name, node)
        raise MissingDefinition(f"{module}.{name}")

    def study(self, definition: Definition, names: Names = None) -> tuple[str, list[Reference]]:
        """Its canonical text, and what it uses. A library's functions share most of their helpers."""
        if (key := (definition, names)) not in self._studied:
            self._studied[key] = repr(canonical(definition.node)), list(self._references(definition, names))
        return self._studied[key]

    def _references(self, definition: Definition, names: Names) -> Iterator[Reference]:
        module, owner = self.module(definition.module), definition.name.rpartition(".")[0]
        local = _local_names(definition.node)
        for first, *attributes in dict.fromkeys(_paths(definition.node)):
            if names is not None and first not in names:
                continue
            if first == "self" and owner and attributes:
                try:
                    method = self.definition(definition.module, f"{owner}.{attributes[0]}")
                except MissingDefinition:  # it is data
                    continue
                yield Reference(definition.module, (owner, attributes[0]), method)
            elif module and first in module.bindings and first not in local:
                path, target = [first], self.find(f"{definition.module}.{first}")
                while isinstance(target, str) and attributes:
                    path.append(attributes.pop(0))
                    target = self.find(f"{target}.{path[-1]}")
                yield Reference(definition.module, tuple(path), target)


class Closure:
    """Some definitions, given as (module, name), with all that they use in their library, or use by these `names`."""

    def __init__(self, library: Library, roots: Sequence[tuple[str, str]], names: Sequence[str] | None = None) -> None:
        self.definitions = [library.definition(*root) for root in roots]
        self.references = [
            Reference(module, tuple(name.split(".")), definition)
            for (module, name), definition in zip(roots[1:], self.definitions[1:], strict=True)
        ]
        self._texts: list[str] = []
        for definition in self.definitions:  # which grows meanwhile
            text, references = library.study(definition, None if names is None else frozenset(names))
            self._texts.append(text)
            for reference in references:
                self.references.append(reference)
                if isinstance(reference.target, Definition) and reference.target not in self.definitions:
                    self.definitions.append(reference.target)

    def digest(self) -> str:
        """It does not change when a helper only moves to another module."""
        foreign = sorted({f"{own.path}={own.target}" for own in self.references if isinstance(own.target, str)})
        return hashlib.sha256(repr((sorted(self._texts), foreign)).encode()).hexdigest()[:16]
