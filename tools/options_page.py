"""Writes the tables of docs/options.md from the options themselves: python -m tools.options_page"""

from pathlib import Path

from dlmatrix.runners.cli.help import describe
from dlmatrix.runners.config.commands import COMMANDS
from dlmatrix.runners.config.options import commands_of
from dlmatrix.runners.config.settings import GROUPS
from tools.page import table

PAGE = Path(__file__).parents[1] / "docs" / "options.md"


def section(group):
    rows = []
    for name in group.names:
        usage, text = describe(name)
        rows.append(("`" + usage.replace("|", "\\|") + "`", text, ", ".join(commands_of(name))))
    return f"## {group.heading}\n\n{table(('Option', 'Does', 'Commands'), rows)}\n"


def commands():
    rows = [(f"`{name} {command.arguments}`".replace(" `", "`"), command.summary) for name, command in COMMANDS.items()]
    return f"## Commands\n\n{table(('Command', 'Does'), rows)}\n"


def render():
    """The page's own introduction, the commands, and a section for each group of options."""
    introduction = PAGE.read_text().partition("\n## ")[0]
    return "\n".join([introduction, commands(), *map(section, GROUPS)])


if __name__ == "__main__":
    PAGE.write_text(render())
