"""Sphinx's settings for `make docs`."""

import re
from typing import Any, ClassVar

import torch
from docutils import nodes
from sphinx.util.docutils import SphinxDirective

import foveal

project = "foveal"
release = foveal.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
html_show_copyright = False


def signature(name: str) -> str:
    """As Python would write the registered schema."""
    schema = str(getattr(torch.ops.foveal, name).default._schema).replace("SymInt", "int")
    arguments, results = re.findall(r"\((.*?)\) -> (.*)", schema)[0]
    arguments = re.sub(r"\d\.\d+", lambda number: repr(float(number[0])), arguments)
    return "{}({}) -> {}".format(name, re.sub(r"([^ ,]+) (\w+)", r"\2: \1", arguments), results)


class Operators(SphinxDirective):
    """`.. operators:: a b` documents those dispatcher operators together, with their arguments from the library."""

    required_arguments, final_argument_whitespace, has_content = 1, True, True
    option_spec: ClassVar[dict[str, Any]] = {}

    def run(self) -> list[nodes.Node]:
        signatures = "\n   ".join(f"torch.ops.foveal.{signature(name)}" for name in self.arguments[0].split())
        text = "\n".join(f"   {line}" for line in self.content)
        return self.parse_text_to_nodes(f".. py:function:: {signatures}\n\n{text}")


def setup(app: Any) -> None:
    app.add_directive("operators", Operators)
