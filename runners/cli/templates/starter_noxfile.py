"""Our compatibility matrix.

Run one cell:  dlmatrix pytorch-2.13-cpu-single
"""

from dlmatrix import CATALOG, Check, Matrix, register

register(
    # Two of dlmatrix's own checks, on the PyTorch versions that we care about...
    CATALOG.only("pytorch-2.12-cpu-*", "pytorch-2.13-cpu-*", checks=["standalone", "collectives"])
    # ...and ours. A check is any script: its exit code is the verdict.
    + Matrix(checks=[Check("smoke", "checks/smoke.py", framework="pytorch")]),
    # For GPUs, add cells such as "pytorch-2.13-gpu-*" above. --on ec2 rents hosts for them.
    options={"on": "local"},
)
