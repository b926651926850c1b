"""The shell lines that build a stack with uv alone. They are printed for the user, and run just as they are printed."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

from dlmatrix.container_tests.harness.cache import Cache
from dlmatrix.matrix.analysis.search.outcome import Outcome, Stack
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.packages.index import Index
from dlmatrix.runners.packages.uv_errors import account_in, found_no_solution, require_reachable
from dlmatrix.runners.search.trials import failed_install
from dlmatrix.runners.support.cache_dir import cache_folder
from dlmatrix.runners.support.logfile import LogFile


def install_lines(
    stack: Stack, folder: str, index: Index, options: Sequence[str], others: Sequence[str] = ()
) -> list[str]:
    """Makes an environment in the folder. `others` are further arguments for `uv pip install`, such as the project."""
    variables = [f"{name}={shlex.quote(value)}" for name, value in index.resolver.variables.items()]

    def install(*arguments: str) -> str:
        return " ".join([*variables, shlex.join(["uv", "pip", "install", "--python", folder, *options, *arguments])])

    # uv knows only the active one of pyenv's Pythons by its version.
    interpreter = index.resolver.interpreter or ""
    python = interpreter if "pyenv" in interpreter else index.python_series
    lines = [shlex.join(["uv", "venv", "--no-project", "--clear", "--python", python, folder])]
    tools, pins = stack.build_constraints, stack.pins
    sources = [f"{name}=={pins[name]}" for name in pins if tools and index.is_from_source(name, pins[name])]
    if wheels := [requirement for requirement in stack.requirements if requirement not in sources]:
        lines.append(install("--no-deps", *wheels))
    with_tools = []
    if tools and (sources or others):
        path = f"{folder}/tools.txt"
        lines.append(shlex.join(["printf", "%s\\n", *tools]) + f" > {shlex.quote(path)}")
        # From its cache, uv would take a wheel that it has once built with other tools.
        with_tools = ["--no-cache", "--build-constraints", path]
    if sources:
        lines.append(install(*with_tools, "--no-deps", *sources))
    if others:
        are_built = all(one.startswith("--") or ".whl" in one for one in others)
        lines.append(install(*([] if are_built else with_tools), *others))
    return lines


def install(lines: Sequence[str], where: Path, index: Index, context: Context, log: Path) -> Outcome | None:
    """Runs the lines in a folder, and gives an outcome if they fail."""
    host = index.resolver.host
    # Downloads go where they count towards the cache's bound.
    cache = Cache(cache_folder(""), str(where))
    variables = {"UV_CACHE_DIR": str(cache.open_folder("downloads", "searches"))}
    script = " &&\n".join([f"cd {shlex.quote(str(where))}", *lines])
    reply = host.run(f'uv() {{ "$UV" "$@"; }}\n{script}', variables)
    with LogFile(log, context.redactor) as file, context.progress.echo("install", context.settings.live) as echo:
        for take in (file.write, echo):
            take("".join([*(f"$ {line}\n" for line in lines), reply.output]).encode(errors="replace"))
    if not reply.code:
        return None
    said = context.redactor.redact(reply.output)
    require_reachable(said.partition("[std")[0], host.name)
    reason = account_in(said) if found_no_solution(said) else explain(said)
    return failed_install(said, f"It could not be installed: {reason}", str(log))
