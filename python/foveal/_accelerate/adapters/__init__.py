"""What accelerate() does for other libraries. A module here has its library's name, and imports nothing of it early.

Each of its `PATCHES` is made once accelerate() has been called and the patch's module has been imported.
"""
