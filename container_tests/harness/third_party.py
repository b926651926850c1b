"""Telling coverage which folders hold installed packages.

It takes those from Python's install schemes, and would measure any other folder as if it were the project's.
"""

from pathlib import Path


def statement_for(folder: Path) -> str:
    """One line of Python, as a .pth file takes it, that adds a scheme for the folder."""
    template = str(folder).replace("{", "{{").replace("}", "}}")
    scheme = "dict(sysconfig._INSTALL_SCHEMES['posix_prefix'], purelib={!a})".format(template)
    return "import sysconfig; sysconfig._INSTALL_SCHEMES[{!a}] = {}".format("dlmatrix " + str(folder), scheme)
