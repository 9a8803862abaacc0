"""`foveal check` (operators.py), `foveal gpu-check` (device.py), and the first-use checks on a GPU (probes.py)."""
