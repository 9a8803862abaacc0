"""No code for a newer instruction set is reached from that for an older one.

An inline function that several of them compile is linked only once, so a wrong copy would crash older processors.
"""

import platform
import re

import pytest

from foveal._library import LAYER
from support import run

NEWER = {
    "avx2": r"\tv(?!err|erw)[a-z]|\t(shlx|shrx|sarx|rorx|mulx|pdep|pext|bzhi|andn|blsr|blsi)\s",
    "avx512": r"%zmm|%k[0-7]|%[xy]mm(1[6-9]|[23]\d)",
}


@pytest.fixture(scope="module")
def functions():
    """By address, the name and the code of each."""
    text = run(
        "objdump", "--disassemble", "--section=.text", "--no-show-raw-insn", LAYER.parents[1] / "libfoveal_kernels.so"
    )
    found = {
        int(address, 16): (name, code) for address, name, code in re.findall(r"^(\w+) <(.*)>:\n((?:.+\n)+)", text, re.M)
    }
    if platform.machine() != "x86_64" or not all(
        any(own in name for name, _ in found.values()) for own in ("_GLOBAL__sub_I", "8baseline", "6avx512")
    ):
        pytest.skip("needs an x86 build with its symbols, and all instruction sets")
    return found


def reached(functions, is_start):
    seen = {address for address, (name, _) in functions.items() if is_start(name)}
    pending = list(seen)
    while pending:
        targets = {int(address, 16) for address in re.findall(r"([0-9a-f]+) <[^+>]*>", functions[pending.pop()][1])}
        new = targets & functions.keys() - seen
        seen |= new
        pending += new
    return [functions[address] for address in seen]


def test_older_processors_reach_no_newer_instruction(functions):
    exported = set(
        run(
            "nm", "--dynamic", "--defined-only", "--format=just-symbols", LAYER.parents[1] / "libfoveal_kernels.so"
        ).split()
    )

    def is_for_any(name):
        return (
            "8baseline" in name
            or name.startswith("_GLOBAL__sub_I")
            or (name in exported and not re.search("4avx2|6avx512", name))
        )

    def holders(code, instruction_set):
        return [name for name, own in code if re.search(NEWER[instruction_set], own)]

    for_avx2 = reached(functions, lambda name: "4avx2" in name)
    assert holders(reached(functions, is_for_any), "avx2") == []
    assert holders(for_avx2, "avx512") == []
    assert holders(for_avx2, "avx2")  # so the patterns do find what they look for
    assert holders(reached(functions, lambda name: "6avx512" in name), "avx512")
