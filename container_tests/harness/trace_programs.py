"""trace_programs.py FOLDER COUNT WORD...: runs an image's entrypoint and command, and records each program's ending.

The kernel reports every start and exit to us, as it does to strace. So nothing that a script does with an exit code
or with a program's output can hide a failure. The last COUNT words are the image's CMD. FOLDER/trace gets a line of
JSON for each start and each exit, which `runtimes/failed_step.py` reads.
"""

import ctypes
import json
import os
import re
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Set

# From <sys/ptrace.h> and <sys/wait.h>.
TRACEME, CONT, SETOPTIONS, GETEVENTMSG = 0, 7, 0x4200, 0x4201
FORK, VFORK, EXEC, EXIT = 1, 2, 4, 6
EXITKILL = 1 << 20
ALL_CHILDREN = 0x40000000

SHELL = re.compile(r"(ba|da|a|z)?sh")
PYTHON = re.compile(r"python[\d.]*")
SOURCES_A_FILE = re.compile(
    r"(?m)(^|(?<=[;&]))[ \t]*(\.|source) +(?P<path>(\$\([^()\n]*\)|[^\s;&|()])+)(?= *($|[;&|]))"
)
ONE_PYTHON_PROGRAM = re.compile(r"python[^;&|\n(`]*")
STARTS_A_PROGRAM = re.compile(r"os\.system\(|subprocess\.(call|run|Popen)\(|\bProcess\(")
REQUESTS_TO_END = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGPIPE)
COULD_NOT_EXEC = 255  # how the fork of Python's subprocess ends, which then raises an error in the parent
SECONDS_TO_START = 0.3
MOST_TRACE_BYTES = 2**22
MOST_SCRIPT_BYTES = 2**16
MOST_OUTPUT_BYTES = 2**12

libc = ctypes.CDLL(None)
libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


class Program(NamedTuple):
    """What a process runs. A subshell shares this with the shell that it was forked from."""

    number: int
    pid: int
    is_python: bool
    starts_others: bool  # it is a Python program whose main file may ignore how they end
    is_command: bool  # it is the image's CMD
    errors: Path  # the file that its errors go to
    errors_start: int  # that file's size when it started
    log_start: Optional[int]  # likewise of our log, if its output goes straight there


class Tracer:
    """Follows one process and all that it starts."""

    def __init__(self, folder: Path, command: List[str]) -> None:
        self._log = folder.resolve() / "log"
        self._trace = (folder / "trace").open("ab", buffering=0)
        self._command = command
        self._count = 0
        self._programs: Dict[int, Optional[Program]] = {}
        self._told_to_end: Set[int] = set()

    def run(self, words: List[str]) -> int:
        """Gives the first process's status, or 0 as soon as no failure is left for anything to hide."""
        first = self._start(words)
        if not os.WIFSTOPPED(os.waitpid(first, 0)[1]):
            self._write(refused=True)
            return 0
        libc.ptrace(SETOPTIONS, first, 0, EXITKILL | sum(1 << event for event in (FORK, VFORK, EXEC, EXIT)))
        self._programs[first] = None
        self._record_start(first)
        libc.ptrace(CONT, first, 0, 0)
        while self._trace.tell() < MOST_TRACE_BYTES and not self._is_all_in_view(first):
            pid, status = os.waitpid(-1, ALL_CHILDREN)
            if os.WIFSTOPPED(status):
                libc.ptrace(CONT, pid, 0, self._on_stop(pid, status))
                continue
            self._programs.pop(pid, None)
            if pid == first:
                self._record_survivors()
                return status
        return 0

    def _record_survivors(self) -> None:
        """The programs that the container's end will kill. One that has just been forked gets a moment to start."""
        deadline, last_programs = time.monotonic() + SECONDS_TO_START, dict(self._programs)
        with suppress(ChildProcessError):  # none is left
            while time.monotonic() < deadline:
                pid, status = os.waitpid(-1, ALL_CHILDREN | os.WNOHANG)
                if not pid:
                    time.sleep(0.01)
                elif os.WIFSTOPPED(status):
                    libc.ptrace(CONT, pid, 0, self._on_stop(pid, status))
                    last_programs[pid] = self._programs[pid]
        for pid, program in last_programs.items():
            if program and program.pid == pid and pid not in self._told_to_end:
                self._write(number=program.number, is_left=True)

    def _start(self, words: List[str]) -> int:
        # Python has changed its own variables and signals, and the image's programs must not inherit that.
        variables = dict(one.partition("=")[::2] for one in _words_in("/proc/self/environ"))
        log = os.open(str(self._log), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._log.chmod(0o666)  # /dev/stdout leads here, whichever user opens it
        pid = os.fork()
        if pid:
            return pid
        try:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.dup2(log, 1)
            os.dup2(log, 2)
            if libc.ptrace(TRACEME, 0, 0, 0) == 0:
                os.execvpe(words[0], words, variables)
        finally:
            os._exit(1)

    def _is_all_in_view(self, first: int) -> bool:
        """Whether the container now consists of one Python program, whose exit code is the container's own."""
        program = self._programs[first]
        if not (program and program.is_python) or program.starts_others:
            return False
        return (program.is_command or not self._command) and len(self._programs) == 1

    def _on_stop(self, pid: int, status: int) -> int:
        """Takes note of why the process has stopped, and gives the signal that it is to go on with."""
        if pid not in self._programs:  # a new process may be heard of before its parent's fork
            parent = re.findall(r"PPid:\s+(\d+)", _text_of(f"/proc/{pid}/status"))
            self._programs[pid] = self._programs.get(int("".join(parent) or 0))
        event, stop_signal = status >> 16, os.WSTOPSIG(status)
        if not event:
            if stop_signal in REQUESTS_TO_END:
                self._told_to_end.add(pid)
            return 0 if stop_signal == signal.SIGSTOP else stop_signal  # each new process begins with that one
        message = ctypes.c_ulong()
        libc.ptrace(GETEVENTMSG, pid, 0, ctypes.byref(message))
        if event == EXEC:
            self._record_start(pid)
        elif event == EXIT:
            self._record_exit(pid, message.value)
        elif os.access(f"/proc/{message.value}", os.F_OK):
            self._programs.setdefault(message.value, self._programs[pid])
        return 0

    def _record_start(self, pid: int) -> None:
        caller, words = self._programs[pid], _words_in(f"/proc/{pid}/cmdline") or [""]
        name = Path(words[0]).name
        replaces_caller = bool(caller and caller.pid == pid)
        is_command = bool(replaces_caller and caller and caller.is_command) or self._is_the_command(pid, words)
        # A pipe has no file. Through one, as to `tee`, the errors are likely to arrive in our log.
        errors = _file_behind(pid, 2) or self._log
        log_start = _size_of(self._log) if _file_behind(pid, 1) == self._log else None
        self._count += 1
        is_python = bool(PYTHON.fullmatch(name))
        source = _source_of(pid, words) if is_python else ""
        self._programs[pid] = Program(
            self._count, pid, is_python, bool(source), is_command, errors, _size_of(errors), log_start
        )
        self._write(
            number=self._count,
            caller=caller and caller.number,
            replaces_caller=replaces_caller,
            words=words,
            is_command=is_command,
            is_root=bool(re.search(r"Uid:\s+0\s", _text_of(f"/proc/{pid}/status"))),
            script=_script_of(pid, words) if SHELL.fullmatch(name) else None,
            source=source,
        )

    def _is_the_command(self, pid: int, words: List[str]) -> bool:
        if words == self._command or not self._command:
            return words == self._command
        # A script's words begin with its interpreter, but the kernel names the process after the script.
        name = _text_of(f"/proc/{pid}/comm").strip()
        return Path(self._command[0]).name[:15] == name != Path(words[0]).name[:15]

    def _record_exit(self, pid: int, status: int) -> None:
        program = self._programs[pid]
        code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if not program or pid in self._told_to_end:
            return
        if program.pid != pid:
            if program.starts_others and code not in (0, COULD_NOT_EXEC, 128 + signal.SIGKILL):
                self._write(number=program.number, forks_code=code, output=_errors_of(program))
            return
        output = ""
        if code:
            if program.is_python:
                time.sleep(0.1)  # for a pipe to drain. The script waits as long, as this process has not yet gone
            output = _errors_of(program)
        is_silent = program.log_start == _size_of(self._log)
        self._write(number=program.number, code=code, output=output, is_silent=is_silent)

    def _write(self, **fields: Any) -> None:
        self._trace.write(json.dumps(fields).encode() + b"\n")


def _errors_of(program: Program) -> str:
    return _text_of(str(program.errors), max(program.errors_start, _size_of(program.errors) - MOST_OUTPUT_BYTES))


def _script_of(pid: int, words: List[str]) -> str:
    """The code that a shell with these words runs."""
    options = []
    for word in words[1:]:
        if word.startswith("-") or word == "pipefail":
            options.append(word)
        elif any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in options):
            return _with_sourced_files(pid, word, Path())
        else:
            return _with_sourced_files(pid, _file_of(pid, Path(word)), Path(word).parent)
    return ""


def _source_of(pid: int, words: List[str]) -> str:
    """The main file of a Python with these words, if that starts other programs."""
    main = next((word for word in words[1:] if not word.startswith("-")), "")
    source = _file_of(pid, Path(main)) if main.endswith(".py") else ""
    return source if STARTS_A_PROGRAM.search(source) else ""


def _with_sourced_files(pid: int, script: str, its_folder: Path) -> str:
    """Puts each file that the script reads with `.` in that command's place, if its path is plain or is beside it."""

    def contents(command: Any) -> str:
        path = Path(command.group("path").replace('"', ""))
        text = _file_of(pid, its_folder / path.name if "$" in str(path) else path)
        return f"{{\n{text}\n}}" if text else str(command.group())

    return SOURCES_A_FILE.sub(contents, script)


def _file_of(pid: int, path: Path) -> str:
    """The folder of a process that has changed its user is closed to us, and is most likely still our own."""
    return _text_of(str(f"/proc/{pid}/cwd" / path)) or _text_of(str(path))


def _file_behind(pid: int, descriptor: int) -> Optional[Path]:
    stream = Path(f"/proc/{pid}/fd/{descriptor}")
    return stream.resolve() if os.access(str(stream), os.F_OK) and not stream.is_fifo() else None


def _words_in(file: str) -> List[str]:
    return _text_of(file, most_bytes=-1).split("\0")[:-1]


def _text_of(file: str, start: int = 0, most_bytes: int = MOST_SCRIPT_BYTES) -> str:
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):  # noqa: PTH113
        return ""
    try:
        with Path(file).open("rb") as opened:
            opened.seek(start)
            return os.fsdecode(opened.read(most_bytes))
    except OSError:  # its process has been killed meanwhile
        return ""


def _size_of(file: Path) -> int:
    return file.stat().st_size if os.access(str(file), os.F_OK) else 0


if __name__ == "__main__":
    folder, count, *all_words = sys.argv[1:]
    # Such a shell only waits for its one program, which we could then not leave until it had ended.
    if all_words[:2] == ["/bin/sh", "-c"] and ONE_PYTHON_PROGRAM.fullmatch("".join(all_words[2:3])):
        all_words[2] = f"exec {all_words[2]}"
    sys.exit(1 if Tracer(Path(folder), all_words[len(all_words) - int(count) :]).run(all_words) else 0)
