"""One module for each operator: its function, its nn.Module, and below them its rules (`foveal._rules`).

Those with a leading underscore hold what a family of operators shares.
"""
