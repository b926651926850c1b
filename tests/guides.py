"""The commands and code in the docs, for tests to run as they stand."""

import re

from tests.project import REPOSITORY


def blocks(page, language, section=None):
    text = (REPOSITORY / "docs" / page).read_text()
    if section:
        text = text.split(f"\n## {section}\n")[1].partition("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def script(page, section=None):
    return "set -e\n" + "".join(blocks(page, "sh", section))
