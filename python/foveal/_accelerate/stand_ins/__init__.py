"""The compiled modules that accelerate() provides where they are missing. Each has `PATCHES`, as an adapter does."""
