"""The commands and code in the docs, for tests to run as they stand."""

import re

from tests.project import REPOSITORY


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)


def script(page):
    return "set -e\n" + "".join(blocks(page, "sh"))
