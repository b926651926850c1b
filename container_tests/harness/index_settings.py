"""Prints this machine's Python version, and where its pip and uv settings say that packages come from."""

import json
import os
import platform
import sys
from typing import Any, Dict, Mapping

from .pip_config import sources_in, uv_has_an_index, uv_variables


def index_settings(environ: Mapping[str, str]) -> Dict[str, Any]:
    variables = uv_variables(environ, None)
    whole = {**environ, **variables}
    return {
        "python": platform.python_version(),
        "interpreter": sys.executable,
        "variables": variables,
        "sources": sources_in(whole),
        "has_own_index": uv_has_an_index(whole),
        "is_offline": "UV_OFFLINE" in whole,
    }


if __name__ == "__main__":
    print("dlmatrix settings", json.dumps(index_settings(os.environ)))
