"""All of `foveal.accelerate()` and `foveal run`.

acceleration.py   the public functions, and what one call of accelerate() chooses and reports
state.py          which patches are in place in this process
patches.py        the kinds of patch: a native operator, or a Python function that known/ recognises
stand_in.py       the patch that provides a missing compiled module
adapters/         the patches for each library
stand_ins/        those for each compiled module
gpu.py            whether a call on a GPU is taken
report.py         the ledger, and the report that is made of it
run/              `foveal run`
"""
