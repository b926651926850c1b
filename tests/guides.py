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


def follow_tutorial(page, run):
    """Runs each block of commands, holds its output to what the page shows next, and gives the exit codes."""
    codes, output = [], ""
    for language, block in re.findall(r"```(sh|text)\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL):
        if language == "sh":
            done = run(f"set -e\n{block}")
            codes.append(done.returncode)
            output = done.stdout
            print(block, output)
            continue
        for part in block.split("..."):
            assert " ".join(part.split()) in " ".join(output.split()), output
    return codes
