"""Prints this machine's Python version, and the variables that uv is to be given there.

Its input is JSON: the user's own variables for uv.
"""

import json
import os
import platform
import sys
from pathlib import Path
from typing import Any, Dict, Mapping, Optional

from .pip_config import sources_in, uv_variables, wanted_defaults


def index_settings(environ: Mapping[str, str], defaults: Mapping[str, str], project: Optional[Path]) -> Dict[str, Any]:
    variables = uv_variables(environ, project)
    variables.update(wanted_defaults(defaults, {**environ, **variables}, project))
    whole = {**environ, **variables}
    return {
        "python": platform.python_version(),
        "interpreter": sys.executable,
        "variables": variables,
        "sources": sources_in(whole),
        "is_offline": "UV_OFFLINE" in whole,
    }


if __name__ == "__main__":
    print("dlmatrix settings", json.dumps(index_settings(os.environ, json.load(sys.stdin), None)))
