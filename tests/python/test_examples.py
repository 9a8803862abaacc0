import re
import sys

import PIL.Image
from support import ROOT, run


def number_after(words, text):
    return float(re.search(rf"{words}\D*([\d.e+-]+\d)", text)[1])


def test_find_patch(tmp_path):
    output = run(sys.executable, ROOT / "examples/find_patch.py", "--output", tmp_path / "found.png")
    assert number_after("after refining", output) < 0.2 < number_after("before refining", output)
    assert PIL.Image.open(tmp_path / "found.png").width > 1000
