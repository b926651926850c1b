"""scan [layers|files]: looks for credentials in a saved image on stdin, or in the files of this container.

With an argument it prints its report as JSON, for the executor. With none, as in `dlmatrix shell`, it is for people.
"""

import json
import sys
from typing import List

from .file_system import read_file_system
from .findings import REPORT_MARK
from .layers import Unreadable, read_saved_image


def main(arguments: List[str]) -> int:
    try:
        report = read_saved_image(sys.stdin.buffer) if arguments == ["layers"] else read_file_system()
    except Unreadable as problem:
        print(f"{problem}.")
        return 2
    if arguments:
        print(f"\n{REPORT_MARK}{json.dumps(report)}")
        return 0
    sys.stdout.buffer.write("\n".join([*report.lines(), ""]).encode())
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
