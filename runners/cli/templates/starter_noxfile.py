"""Our compatibility matrix.

Runs on a laptop:  dlmatrix pytorch-2.13-cpu-single --on local
"""

from dlmatrix import CATALOG, Check, Matrix, register

register(
    # Two of dlmatrix's own checks, on AWS's images of the PyTorch versions that we care about...
    CATALOG.only("pytorch-2.12-*", "pytorch-2.13-*", checks=["standalone", "collectives"])
    # ...and ours. A check is any script: its exit code is the verdict.
    + Matrix(checks=[Check("smoke", "checks/smoke.py", framework="pytorch")])
)
