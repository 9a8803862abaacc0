"""Programs and files that were written for a release keep working. stored.py made each folder here."""

import json
from pathlib import Path

import pytest
import torch

import foveal
from release.stored import Model, interface, modules
from support import assert_near
from support.torchscript import load

FOLDERS = [path.parent for path in Path(__file__).parent.glob("*/interface.json")]
# Only accelerate() itself called these private operators, to set up and to report, so no stored program holds them.
UNSTORED = {"foveal::_open_ledger", "foveal::_redirect", "foveal::_tally_of"}
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def released(folder):
    return json.loads((folder / "interface.json").read_text())


def assert_same_call(model, folder):
    call = torch.load(folder / "call.pt")
    assert_near(model(*call["inputs"]), call["outputs"])


def test_state_dict(folder):
    names = released(folder)["python"]
    model = Model({name: part for name, part in modules().items() if type(part).__name__ in names})
    model.load_state_dict(torch.load(folder / "state_dict.pt"))
    assert_same_call(model, folder)


def test_pickled_modules(folder):
    with torch.serialization.safe_globals([set, *map(type, modules().values())]):
        parts = torch.load(folder / "modules.pt", weights_only=True)
    assert_same_call(Model(parts), folder)
    assert parts["pyramid"].map_levels.k_min == 1
    assert type(parts["align"]) is foveal.RoIAlign

    x, offset = torch.load(folder / "call.pt")["inputs"][:2]
    traced = torch.load(folder / "graph_module.pt", weights_only=False)
    assert_near([traced(x, offset, torch.ones(1, 9, 8, 8))], [parts["convolve"](x, offset)])


def test_a_pickled_module_needs_only_its_public_class(folder):
    """Each class goes by the path that it had when it was first released."""
    safe = [getattr(foveal, type(part).__name__) for part in modules().values()]
    needed = torch.serialization.get_unsafe_globals_in_checkpoint(folder / "modules.pt")
    assert "foveal._regions.RoIAlign" in needed
    assert set(needed) <= {f"{own.__module__}.{own.__name__}" for own in safe}


def test_torchscript_file(folder):
    assert_same_call(load(folder / "torchscript.pt"), folder)


def test_exported_program(folder):
    if torch.__version__ < released(folder)["torch"].split("+")[0]:
        pytest.skip("an older torch cannot open a newer one's program")
    assert_same_call(torch.export.load(folder / "program.pt2").module(), folder)


def test_python_signatures_only_gain_optional_arguments(folder):
    now = interface()["python"]
    for name, parameters in released(folder)["python"].items():
        assert now[name][: len(parameters)] == parameters
        assert not [added for added in now[name][len(parameters) :] if "inspect._empty" in added]


def test_schemas_only_gain_arguments_with_defaults(folder):
    def described(arguments):
        return [(x.name, str(x.real_type), x.has_default_value(), x.default_value, x.kwarg_only) for x in arguments]

    now = {schema.name: schema for schema in map(torch._C.parse_schema, interface()["schemas"])}
    for old in map(torch._C.parse_schema, released(folder)["schemas"]):
        if old.name in UNSTORED:
            continue
        new, count = now[old.name], len(old.arguments)
        assert described(new.arguments[:count] + new.returns) == described(old.arguments + old.returns)
        assert all(added.has_default_value() for added in new.arguments[count:])


def test_cpp_functions_only_gain_arguments(folder):
    """tests/cpp/ makes the short calls, which shows that the further ones have defaults."""
    now = interface()["c++"]
    assert [old for old in released(folder)["c++"] if not any(new.startswith(old[:-1]) for new in now)] == []
