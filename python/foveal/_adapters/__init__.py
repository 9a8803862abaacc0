"""What accelerate() does for other libraries. A module here has its library's name, and imports nothing of it early.

Its context manager `adapted()` is entered once both accelerate() has been called and the library has been imported.
"""
