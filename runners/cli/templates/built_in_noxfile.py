"""dlmatrix's built-in matrix: one session for each framework, version, processor and backend.

Runs on a laptop:   dlmatrix pytorch-2.13-cpu-gloo --on local
All cells, for CI:  dlmatrix -l --json -t cell
The commands:       dlmatrix --help
Your own matrix:    dlmatrix init
"""

from dlmatrix import CATALOG, register

register(CATALOG)
