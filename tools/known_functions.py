"""Writes the digests of the functions that accelerate() may replace, from the last two years' releases.

A release's function is put, with its helpers, in the place of the installed library's, and must then pass the random
calls of tests/adapters/random_calls.py. Run this with `make known`, after a new release or a change to an adapter.
"""

import __future__

import argparse
import ast
import contextlib
import datetime
import functools
import importlib
import inspect
import io
import json
import multiprocessing
import re
import sys
import tarfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from packaging.version import Version
from pypi_simple import PyPISimple

import foveal
from foveal._accelerate.known.live import DIGESTS
from foveal._accelerate.known.source import Closure, Definition, Library, MissingDefinition
from foveal._accelerate.patches import Function
from foveal._accelerate.state import state

_PROJECTS = {"mmcv": "mmcv-lite"}
_FEWEST_RELEASES = 4  # of a library that has had none lately


def releases_of(library: str, folder: Path) -> Iterator[tuple[Version, Path]]:
    """From the oldest on. Each is a wheel, or its sources if it has none."""
    since = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(days=2 * 365)
    with PyPISimple() as index:
        packages = index.get_project_page(_PROJECTS.get(library, library)).packages
        wheels = {
            Version(package.version or ""): package
            for pattern in (r"\.tar\.gz$", r"(none-any|linux.*x86_64)\.whl$")
            for package in packages
            if re.search(pattern, package.filename)
        }
        versions = sorted(version for version in wheels if not version.is_prerelease)
        for version in versions:
            package = wheels[version]
            if (package.upload_time or since) >= since or version in versions[-_FEWEST_RELEASES:]:
                if not (folder / package.filename).exists():
                    index.download_package(package, folder / package.filename)
                yield version, folder / package.filename


@contextlib.contextmanager
def files_in(path: Path) -> Iterator[Callable[[str], bytes]]:
    if path.suffix == ".whl":
        with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as wheel:  # a forked trial would move a file's position
            yield wheel.read
        return
    with tarfile.open(path) as archive:
        files = {own.name.partition("/")[2]: archive.extractfile(own) for own in archive if own.name.endswith(".py")}
        yield {name: file.read() for name, file in files.items() if file}.__getitem__


def read_from(read: Callable[[str], bytes], name: str) -> tuple[str, bool] | None:
    for ending in ("/__init__.py", ".py"):
        with contextlib.suppress(KeyError):
            return read(name.replace(".", "/") + ending).decode(), ending != ".py"
    return None


def _module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:  # only the release has it
        return sys.modules.setdefault(name, ModuleType(name))


def _value_of(target: Definition | str) -> Any:
    if isinstance(target, Definition):
        return vars(_module(target.module))[target.name]
    with contextlib.suppress(ImportError):
        return importlib.import_module(target)
    parent, _, name = target.rpartition(".")
    return getattr(_value_of(parent), name)


def _is_kept(decorator: str, is_method: bool) -> bool:
    return "no_grad" not in decorator if is_method else "dataclass" in decorator


def graft(library: Library, closure: Closure) -> None:
    """Puts a release's definitions into the installed library's modules."""
    tops = dict.fromkeys(library.definition(own.module, own.name.partition(".")[0]) for own in closure.definitions)
    names = {(own.module, own.path[0]) for own in closure.references}
    # A default or a constant may need another definition, which may be bound only in the next round.
    for is_last in (False, False, True):
        may_fail = contextlib.suppress(*(() if is_last else (NameError, KeyError, AttributeError)))
        for definition in reversed(tops):
            node: Any = definition.node
            members: list[Any] = node.body if isinstance(node, ast.ClassDef) else []
            for own in (node, *members):
                decorators = getattr(own, "decorator_list", ())
                own.decorator_list = [x for x in decorators if _is_kept(ast.unparse(x), is_method=own is not node)]
            code = compile(ast.Module([node], []), definition.module, "exec", __future__.annotations.compiler_flag)
            with may_fail:
                exec(code, vars(_module(definition.module)))
            for module, name in names:
                if target := library.find(f"{module}.{name}"):
                    with contextlib.suppress(KeyError) if isinstance(target, Definition) else may_fail:
                        setattr(_module(module), name, _value_of(target))


def swap_code(library: Library, closure: Closure) -> None:
    """For a closure of chosen names. Its functions stay the same objects, which the rest of the library holds."""
    for own in (own for own in closure.definitions if isinstance(own.node, ast.FunctionDef)):
        node: Any = own.node
        namespace, made = vars(_module(own.module)), dict[str, Any]()
        for reference in library.study(own, frozenset(_unbound_in(node, namespace)))[1]:
            if isinstance(target := library.find(f"{own.module}.{reference.path[0]}"), str):
                namespace[reference.path[0]] = _value_of(target)
        node.decorator_list = []
        exec(compile(ast.Module([node], []), own.module, "exec", __future__.annotations.compiler_flag), namespace, made)
        function: Any = inspect.unwrap(functools.reduce(getattr, own.name.split("."), _module(own.module)))  # type: ignore[arg-type]
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            setattr(function, name, getattr(made[node.name], name))


def _unbound_in(node: ast.AST, namespace: dict[str, Any]) -> set[str]:
    return {own.id for own in ast.walk(node) if isinstance(own, ast.Name)} - {"self", *namespace}


def _try(patch: Function, library: Library, closure: Closure) -> None:
    with foveal.accelerate(only="sigmoid_focal_loss"):  # which is the stand-in that mmcv's modules import, and no more
        (graft if patch.names is None else swap_code)(library, closure)
    for own in state.patches():
        # One that runs the library's own code may rely on its siblings in other modules.
        is_sibling = patch.names is not None and own.library == patch.library and own.module in sys.modules
        if isinstance(own, Function) and (own.module == patch.module or is_sibling):
            find = functools.partial(functools.reduce, getattr, own.name.split("."), sys.modules[own.module])
            if own.names is not None:
                find = functools.partial(lambda function: function, inspect.unwrap(find()))
            watch: Any = SimpleNamespace(find=find, current=find, changed=lambda: None, methods=())
            names, _, rest = inspect.getargs(find().__code__)
            fits = own.parameters in (None, (*names, *filter(None, [rest])))
            own.watch, own._verdict = watch, "" if fits else "this release gives it other parameters"
    try:
        importlib.import_module("adapters.comparison").assert_same_as_original(patch)
    except Exception as error:
        sys.exit(f"    {type(error).__name__}: {' '.join(str(error).split())[:200]}")


def passes(patch: Function, library: Library, closure: Closure) -> bool:
    node: Any = closure.definitions[0].node
    arguments = node.args
    names = tuple(x.arg for x in (*arguments.args, *arguments.kwonlyargs, arguments.kwarg) if x)
    if patch.parameters not in (None, names) or arguments.vararg:
        print("    it has other parameters")
        return False
    trial = multiprocessing.get_context("fork").Process(target=_try, args=(patch, library, closure))
    trial.start()
    trial.join()
    return trial.exitcode == 0


def digests_of(name: str, functions: list[Function], folder: Path) -> dict[str, dict[str, str]]:
    """For each function, the releases that have each of its tested digests."""
    verdicts: dict[tuple[str, str], bool] = {}
    releases: dict[str, dict[str, list[Version]]] = {patch.title: {} for patch in functions}
    for version, path in releases_of(name, folder):
        with files_in(path) as read:
            library = Library(name, functools.partial(read_from, read))
            for patch in functions:
                with contextlib.suppress(MissingDefinition):
                    closure = Closure(library, patch.roots, patch.names)
                    if (key := (patch.title, closure.digest())) not in verdicts:
                        print(f"{name} {version}: {patch.title}", flush=True)
                        verdicts[key] = passes(patch, library, closure)
                    if verdicts[key]:
                        releases[patch.title].setdefault(key[1], []).append(version)
    return {title: {own: f"{x[0]} to {x[-1]}" for own, x in found.items()} for title, found in releases.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to keep the wheels, which take about 2 GB")
    parser.add_argument("libraries", nargs="*", help="or the starts of functions' full names; by default, all")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # so that a fork is safe
    comparison = importlib.import_module("adapters.comparison")
    functions = [patch for patch in state.patches() if isinstance(patch, Function)]
    for name in options.libraries or sorted({patch.library for patch in functions}):
        own = [patch for patch in functions if patch.title.startswith(name)]
        for patch in own:
            comparison.import_original(patch)
        found = digests_of(own[0].library, own, options.folder)
        known = json.loads(DIGESTS.read_text()) | found
        DIGESTS.write_text(
            json.dumps({patch.title: known.get(patch.title, {}) for patch in functions}, indent=1) + "\n"
        )


if __name__ == "__main__":
    main()
