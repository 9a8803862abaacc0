"""Knowing another library's function: by its text, and by that of all that it calls in its library.

`source.py` reads that text and makes its digest. `digests.json` lists the digests that were tested, and
`tools/known_functions.py` writes it. `live.py` checks that what runs in this process is what the text says,
and `kernels.py` does so for the native operators.
"""
