"""A default command that fails also fails the `entrypoint` check, even if its exit code hides that."""

import json
import shlex
import subprocess
import sys

import pytest

from dlmatrix import Check
from dlmatrix.matrix.catalog.common import entrypoint
from dlmatrix.matrix.results.result import ImageContents
from dlmatrix.runners.hosts.detached import Exit
from dlmatrix.runners.images.engine import StoredImage
from dlmatrix.runners.runtimes.entrypoint import (
    NO_ENTRYPOINT,
    judge_default_command,
    judge_entrypoint,
    needs_default_trial,
)
from dlmatrix.runners.runtimes.trial import Trial

NO_STREAMLIT_SCRIPT = "Usage: streamlit run [OPTIONS] TARGET\n\nError: Invalid value: File does not exist: app.py"
NO_TOKEN = """  File "<frozen os>", line 679, in __getitem__\nKeyError: 'HF_TOKEN'"""
HELP = "Usage: a.py [OPTIONS] COMMAND\n\nOptions:\n  --on-error TEXT\n\nCommands:\n  serve\n  test\n  train"
WORDY_HELP = "Usage: a\n  --socket PATH  Specify no file under /tmp. A mode is required:\n  --mode"
FROM_HYDRA = """Error executing job with overrides: []
Traceback (most recent call last):
  File "/app/train.py", line 4, in main
ModuleNotFoundError: No module named 'pandas'

Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace."""
FROM_TYPER = """╭──── Traceback (most recent call last) ────╮
│ /app/train.py:6 in main                   │
╰───────────────────────────────────────────╯
RuntimeError: Error(s) in loading state_dict for Linear:
        size mismatch for weight"""
FROM_A_TASK_GROUP = """  + Exception Group Traceback (most recent call last):
  |   File "/app/main.py", line 9, in <module>
  | ExceptionGroup: unhandled errors in a TaskGroup (1 sub-exception)
  +-+---------------- 1 ----------------
    | Traceback (most recent call last):
    |   File "/app/main.py", line 3, in load
    | ModuleNotFoundError: No module named 'pandas'
    +------------------------------------"""


def importing(package, error):
    own = f'  File "/app/a.py", line 1, in <module>\n    import {package}\n'
    installed = f'  File "/usr/lib/python3/dist-packages/{package}/__init__.py", line 9, in <module>\n    start()\n'
    return f"Traceback (most recent call last):\n{own}{installed}{error}"


def judged(command, code, output, why="exited", user="", volumes=()):
    contents = ImageContents(user=user)
    image = StoredImage("id", "digest", command=tuple(command.split()), contents=contents, volumes=volumes)
    trial = Trial(Exit(code, why, started=False, has_files=False, disk_full=False), output)
    return judge_default_command(image, NO_ENTRYPOINT, trial, "on `docker run`")


@pytest.mark.parametrize(
    "output",
    [
        "",
        "something that nobody has seen before",
        "FileNotFoundError: [Errno 2] No such file or directory: '/app/config.yaml'",
        "jinja2.exceptions.TemplateNotFound: templates/index.html",
        "ConnectionRefusedError: [Errno 111] Connection refused",
        "usage: a.py --model MODEL\na.py: error: the following arguments are required: --model",
        "No GPU was found, so this will be slow\nthe self-test failed",
        "AssertionError: Torch not compiled with CUDA enabled",
        NO_TOKEN,
    ],
)
def test_a_command_that_fails_is_a_fault_whatever_it_asks_for(output):
    outcome = judged("python a.py", 1, output, volumes=["/models"])

    assert outcome.is_broken
    assert "--skip-check entrypoint" in outcome.note


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("hypercorn a:b", "Process SpawnProcess-1:\n" + importing("a", "ImportError: no cv2")),
        ("start.sh", '  File "/a.py", line 1\n    type X = int\n         ^\nSyntaxError: invalid syntax\ndone'),
        ("start.sh", "python3: can't open file '/a.py': [Errno 2] No such file or directory\ndone"),
        ("start.sh", "/usr/bin/python: No module named train\ndone"),
        ("start.sh", "/usr/bin/python: Error while finding module specification for 'a.b' (No module)\ndone"),
        ("start.sh", "No config.yaml, so using the defaults\nSegmentation fault"),
        ("start.sh", "start.sh: line 2:     7 Illegal instruction     (core dumped) python a.py\ndone"),
        ("start.sh", "terminate called without an active exception\nAborted (core dumped)\ndone"),
        ("start.sh", FROM_HYDRA),
        ("python a.py", "/app/a.py:9: RuntimeWarning: coroutine 'main' was never awaited\n  main()"),
        ("start.sh", "start.sh: 4: [: train: unexpected operator\ndone"),
        ("start.sh", "start.sh: line 6: warning: here-document at line 3 delimited by end-of-file (wanted `EOT')"),
        ("start.sh", "CRITICAL:root:Training failed: no data"),
        ("start.sh", FROM_TYPER),
        ("start.sh", "train.py 3 <module>\nimport pandas\n\nModuleNotFoundError:\nNo module named 'pandas'"),
        ("start.sh", 'File "/a.py", line 4, in <module>\n--> 4 a @ b\n\x1b[31mRuntimeError: \x1b[0mshapes\ndone'),
        ("start.sh", FROM_A_TASK_GROUP),
        ("start.sh", importing("a", "ValueError: no") + "\nException ignored in: a\n" + importing("a", "OSError: ")),
        ("taskiq worker a:b", "Process worker-0:\n" + importing("a", "ImportError: no cv2") + "\nretrying"),
        ("sh start.sh", importing("a", "ModuleNotFoundError: No module named 'b'") + "\nTraining finished"),
        ("python -m waitress a:b", "Error: Bad object name 'b'\n" + WORDY_HELP),
        ("start.sh", "start.sh: line 2: ${A.B}: bad substitution\ndone"),
        ("start.sh", "./start.sh: line 2: torchrunn: command not found\n=====\nJob finished\nSat Jan 2\n====="),
        ("start.sh", "starting\nImportError: libGL.so.1"),
        ("start.sh", "starting\nsh: 1: jupyter: not found"),
        ("start.sh", "/start.sh: line 2: pyhton: command not found\nTraining finished"),
        ("start.sh", "python: can't open file 'a.py': [Errno 2] No such file or directory"),
        ("start.sh", "GPU unavailable\n" + importing("a", "ImportError: No module named 'a'") + "\ndone"),
    ],
)
def test_a_failure_is_seen_behind_the_exit_code_0(command, output):
    assert judged(command, 0, output).is_broken


@pytest.mark.parametrize(
    "error",
    [
        "ImportError: libcuda.so.1: cannot open shared object file",
        "serve: error while loading shared libraries: libcuda.so.1: cannot open shared object file",
        "start.sh: line 3: nvidia-smi: command not found",
        "pynvml.NVMLError: NVML Shared Library Not Found",
        "RuntimeError: Found no NVIDIA driver on your system.",
        "RuntimeError: No CUDA GPUs are available",
    ],
)
def test_the_host_brings_the_gpu(error):
    outcome = judged("serve", 1, f"starting\n{error}")

    assert not outcome.is_broken
    assert error.rstrip(".") in outcome.default_warning


@pytest.mark.parametrize(
    ("error", "is_excused"),
    [
        ("FileNotFoundError: [Errno 2] No such file or directory: '/models/a.pt'", True),
        ("serve: /models: No such file or directory", True),
        ("RuntimeError: Could not find a checkpoint in /models.", True),
        ("AssertionError: /models/ is empty", True),
        ("FileNotFoundError: '/models-old/a.pt'", False),
        ("FileNotFoundError: '/models.json'", False),
        ("FileNotFoundError: '/app/models/a.pt'", False),
        ("PermissionError: [Errno 13] Permission denied: '/models/a.pt'", False),
        ("ValueError: /models/a.yaml is not valid YAML", False),
        ("No model in /models, so taking the default\nImportError: libGL.so.1", False),
    ],
)
def test_users_mount_what_is_missing_from_a_volume(error, is_excused):
    outcome = judged("serve", 1, error, volumes=["/data", "/models/"])

    assert outcome.is_broken != is_excused
    assert bool(outcome.default_warning) == is_excused
    assert judged("serve", 1, error).is_broken


@pytest.mark.parametrize(
    ("command", "output", "is_broken"),
    [
        ("", NO_STREAMLIT_SCRIPT, True),
        ("", importing("a", "ModuleNotFoundError: No module named 'b'"), True),
        ("python t.py", "python: can't open file '/app/python': [Errno 2] No such file or directory", True),
        ("--inptu a.csv", "usage: a\na: error: unrecognized arguments", True),
        ("--bind :$PORT", "Error: '$PORT' is not a valid port number.", True),
        ("", "Usage: streamlit COMMAND", False),
        ("", HELP, False),
        ("", 'Not enough arguments (missing: "data")', False),
        ("train", 'Not enough arguments (missing: "data")', True),
        ("", "usage: a [FILE]\na: error: You must specify a format when providing input via STDIN.", False),
        ("", "usage: a (--url U | --file F)\na: error: one of the arguments --url --file is required", False),
        ("", "ERROR: The function received no value for the required argument: data\n" + HELP, False),
        ("", "FileNotFoundError: [Errno 2] No such file or directory: 'config.yaml'", True),
        ("", "FATAL Flags parsing error: Flag --data must have a value other than None.\nPass --helpshort", False),
        ("", "╭─ Required options ─╮\n│ --data STR │\n│ For full helptext, run: │\n│ a.py --help │\n╰─╯", False),
        ("a:b", "Error: Bad object name 'b'\n" + WORDY_HELP, True),
        ("", importing("hydra", "omegaconf.errors.MissingMandatoryValue: Missing mandatory value: data"), False),
        ("--input /data/a.csv", "FileNotFoundError: [Errno 2] No such file or directory: '/data/a.csv'", True),
    ],
)
def test_an_entrypoint_that_has_help_to_give_may_want_arguments_but_needs_its_code(command, output, is_broken):
    def try_with(arguments):
        code = 0 if arguments == ["--help"] else 2
        return Trial(
            Exit(code, "exited", started=False, has_files=False, disk_full=False), "usage: a" if arguments else output
        )

    image = StoredImage("id", "digest", entrypoint=("program",), command=tuple(command.split()))

    assert judge_entrypoint(image, try_with(["sh"]), try_with, "on `docker run`").is_broken == is_broken


@pytest.mark.parametrize(("option", "is_broken"), [("--model=x", False), ("--modle=x", True)])
def test_a_program_that_wants_arguments_has_to_know_those_of_the_entrypoint(option, is_broken):
    def try_with(arguments):
        return exited(0 if arguments == ["--help"] else 1, "Usage:\n  a.py --model=M DATA")

    image = StoredImage("id", "digest", entrypoint=("python", "a.py", option))

    assert judge_entrypoint(image, try_with(["sh"]), try_with, "").is_broken == is_broken


def exited(code, output):
    return Trial(Exit(code, "exited", started=False, has_files=False, disk_full=False), output)


@pytest.mark.parametrize(("on_help", "is_broken"), [("usage: a MODEL DATA OUT", False), ("given --help", True)])
def test_an_entrypoint_that_accepts_our_command_as_its_arguments_is_sound_if_it_has_a_parser(on_help, is_broken):
    def try_with(arguments):
        return exited(0, on_help) if arguments else exited(2, "usage: a\na: error: these arguments are required: out")

    image = StoredImage("id", "digest", entrypoint=("program",))

    assert judge_entrypoint(image, exited(0, "ok"), try_with, "on `docker run`").is_broken == is_broken


@pytest.mark.parametrize("shell", ["bash", "dash"])
@pytest.mark.parametrize(("command", "is_broken"), [(("echo", "trained"), True), (("echo trained",), False)])
def test_an_entrypoint_that_hands_its_words_to_a_shells_c_needs_them_as_one(shell, command, is_broken):
    def try_with(arguments):
        return exited(*subprocess.getstatusoutput(shlex.join([shell, "-c", *(arguments or command)])))

    image = StoredImage("id", "digest", entrypoint=("./entry.sh",), command=command)

    assert judge_entrypoint(image, exited(0, ""), try_with, "on `docker run`").is_broken == is_broken


@pytest.mark.parametrize(
    ("entrypoint", "command", "output", "is_broken"),
    [
        ("python train.py", "", "trained", False),
        ("./train.py", "", "trained", False),
        ("tini -- python train.py", "", "trained", False),
        ("python train.py", "", FROM_HYDRA, True),
        ("python prepare.py", "python train.py", "prepared", True),
        ("./prepare.sh", "", "prepared", True),
        ("./prepare.sh python train.py", "", "prepared", True),
    ],
)
def test_a_python_entrypoint_with_no_cmd_is_a_job_that_may_ignore_a_command(entrypoint, command, output, is_broken):
    image = StoredImage("id", "digest", entrypoint=tuple(entrypoint.split()), command=tuple(command.split()))

    assert judge_entrypoint(image, exited(0, output), lambda _: exited(0, output), "").is_broken == is_broken


def test_the_shell_form_of_an_entrypoint_is_named_when_it_drops_the_arguments():
    refusal = exited(2, "Usage: t.py\nError: Missing option '--epochs'.")
    image = StoredImage("id", "digest", entrypoint=("/bin/sh", "-c", "python t.py"))

    assert "without brackets" in judge_entrypoint(image, refusal, lambda _: refusal, "on `docker run`").note


@pytest.mark.parametrize(("error", "is_broken"), [("OSError: no CUDA driver", False), ("ImportError: no cv2", True)])
def test_a_traceback_in_a_line_of_json_is_judged_as_any_other(error, is_broken):
    line = json.dumps({"exception": f"Traceback (most recent call last):\n{error}", "file": "/app/a.py"})
    outcome = judged("python a.py", 1, line)

    assert outcome.is_broken == is_broken
    assert f"`docker run`: {error.splitlines()[-1]}." in outcome.note


@pytest.mark.parametrize(
    "layout", ['{{"event": "{0}", "error": {1}}}', '{{"error": {1}, "event": "{0}"}}', "{0} e={1}"]
)
@pytest.mark.parametrize(
    ("event", "start"),
    [
        ("falling back to torch", "ends"),
        ("Skipping bad record 7", "ends"),
        ("bad record 7, skipping", "ends"),
        ("Bad record 7 dropped", "ends"),
        ("failed, skipping upload", "fails"),
        ("batch failed, skipping upload", "fails"),
    ],
)
def test_a_record_that_quotes_a_traceback_says_whether_the_program_goes_on(layout, event, start):
    record = layout.format(event, json.dumps(importing("apex", "ImportError: no apex")))

    assert judged("python a.py", 0, f"{record}\ndone").start == start


def test_an_error_with_no_message_is_quoted_without_its_frames():
    outcome = judged("python a.py", 1, importing("pika", "pika.exceptions.AMQPConnectionError"))

    assert "`docker run`: pika.exceptions.AMQPConnectionError. Correct" in outcome.note


@pytest.mark.parametrize(
    ("before", "start"), [("WARNING:root:no apex, falling back", "stays up"), ("WARNING:root:old driver", "fails")]
)
def test_a_quiet_server_may_end_on_an_error_that_it_says_it_has_caught(before, start):
    output = f"{before}\n{importing('apex', 'ImportError: no apex')}"

    assert judged("serve", 137, output, why="timeout").start == start


@pytest.mark.parametrize(
    "output",
    [
        "No module named 'ujson'",
        "/bin/sh: 1: sox: not found\nServing",
        "Exception ignored in: <function Pool.__del__>\n" + importing("a", "OSError: Bad file descriptor"),
        "start.sh: line 2: nvidia-smi: command not found\nwaiting\n" * 9,
        "ERROR:root:apex unavailable\n" + importing("apex", "ModuleNotFoundError: No module named 'apex'") + "\nReady",
        importing("apex", "ImportError: no apex") + "\nContinuing with torch's own",
        importing("apex", "ImportError: no apex").replace("in <module>", "in load", 1) + "\nListening",
        importing("apex", "ImportError: no apex").replace("/app/", "/lib/site-packages/") + "\nListening",
    ],
)
def test_an_error_that_a_server_has_caught_is_no_failure(output):
    assert judged("serve", 137, output, why="timeout").start == "stays up"


@pytest.mark.parametrize(
    "before",
    [
        "WARNING  falling back to the defaults",
        "INFO:root:No checkpoint found, training from scratch",
        "WARNING:root:MIDI is turned off",
        "ERROR:root:Cannot read the cache, rebuilding it",
        "Exception ignored in: <function close>",
    ],
)
def test_a_job_may_end_well_after_an_error_that_did_not_stop_it(before):
    assert judged("python a.py", 0, f"epoch 1\n{before}\n{importing('a', 'OSError: closed')}").start == "ends"


@pytest.mark.parametrize("figure", ["ValueError: 1", "MeanSquaredError: 1.5e-03", "Error: 3.2%"])
def test_a_job_may_end_on_a_figure_that_is_named_as_errors_are(figure):
    assert judged("python a.py", 0, f"epoch 1\n{figure}").start == "ends"
    assert judged("start.sh", 0, importing("a", "KeyError: 1")).is_broken


@pytest.mark.parametrize("after", ["", "\nTraining finished"])
@pytest.mark.parametrize(
    "error", ["FileNotFoundError: 'weights.pt'", "RuntimeError: bad CUDA device", "ImportError: cv2"]
)
def test_a_notice_does_not_excuse_a_crash_that_a_shell_hides(error, after):
    output = f"WARNING:root:CUDA is not available, falling back to CPU\n{importing('a', error)}{after}"

    assert judged("run.sh", 0, output).is_broken
    assert judged("/bin/sh -c python|tee", 0, output).is_broken


@pytest.mark.parametrize(("notice", "start"), [("Skipping unreadable a.pdf", "ends"), ("Training failed", "fails")])
def test_a_lone_program_that_ends_well_has_caught_its_error(notice, start):
    output = f"ERROR:root:{notice}\n{importing('a', 'ValueError: empty')}\nindexed 2 of 3"

    assert judged("python a.py", 0, output).start == start


@pytest.mark.parametrize(
    ("error", "is_broken"),
    [
        ("ModuleNotFoundError: No module named 'flash_attn'", False),
        ("urllib.error.URLError: <urlopen error [Errno 111] Connection refused>", False),
        ("""  File "/app/a.py", line 1, in <module>\nModuleNotFoundError: No module named 'cv2'""", True),
        ("AssertionError: wrong version", True),
        ("BrokenPipeError: [Errno 32] Broken pipe", False),
    ],
)
def test_a_script_may_ask_python_what_is_there(error, is_broken):
    output = f'Traceback (most recent call last):\n  File "<string>", line 1, in <module>\n{error}\nepoch 1'

    assert judged("run.sh", 0, output).is_broken == is_broken


def test_the_reason_leaves_out_what_was_logged_after_the_error():
    outcome = judged("start.sh", 0, importing("a", "ValueError: no") + "\nINFO:root:Wrote 3 rows")

    assert "ValueError: no. Correct" in outcome.note


def test_a_program_may_warn_of_an_error_that_it_has_caught():
    uncaught = importing("rdf", "ValueError: month must be in 1..12")
    caught = uncaught.replace('"/app/a.py", line 1, in <module>', '"/lib/site-packages/rdf/term.py", line 1, in cast')

    assert judged("start.sh", 0, f"WARNING:rdf:Failed to convert\n{caught}\nLoaded").start == "ends"
    assert judged("start.sh", 0, f"WARNING:rdf:Failed to convert\n{uncaught}\nLoaded").is_broken
    assert judged("start.sh", 0, f"WARNING:root:Dropped a record\n{uncaught}\nINFO:root:Wrote 2").start == "ends"
    assert judged("start.sh", 0, f"ERROR:rdf:Failed to convert\n{caught}\nLoaded").is_broken


@pytest.mark.parametrize(("verdict", "start"), [("OK", "ends"), ("FAILED (errors=1)", "fails")])
def test_tests_that_pass_may_log_an_error(verdict, start):
    output = f"{importing('a', 'ValueError: no')}\nok\n-----\nRan 1 test in 0.001s\n\n{verdict}"

    assert judged("start.sh", 0, output).start == start


@pytest.mark.parametrize(("output", "start"), [("", "does no work"), ("Trained", "ends")])
def test_a_wrapper_with_no_command_and_no_output_starts_nothing(output, start):
    image = StoredImage("id", "digest", entrypoint=("/start.sh",))
    outcome = judge_default_command(image, NO_ENTRYPOINT._replace(runs_commands=True), exited(0, output), "")

    assert (outcome.start, outcome.is_broken) == (start, False)


@pytest.mark.parametrize(("path", "is_broken"), [("/opt/venv/bin/python", True), ("/data/next.csv", False)])
def test_a_supervisor_has_to_find_its_workers_program(path, is_broken):
    output = f"circus[1] [WARNING] error in 'web': [Errno 2] No such file or directory: '{path}'\n" * 5

    assert judged("circusd", 137, f"{output}circus[1] [INFO] web stopped\n", why="timeout").is_broken == is_broken


@pytest.mark.parametrize(
    ("output", "start"),
    [
        ("usage: cli.py [-h]\n    {train}", "does no work"),
        ("usage: cli.py [-h]\n\noptions:\n  -h, --help  show this\n\nSee the manual.", "does no work"),
        ("usage: cli.py [FILE]\nNo file was given, so data.csv is read.\nTrained", "ends"),
        ("Usage: 40%", "ends"),
    ],
)
def test_a_command_that_only_prints_its_usage_does_no_work(output, start):
    assert judged("python cli.py", 0, output).start == start


def test_a_loop_that_waits_on_a_missing_program_has_not_started():
    outcome = judged("start.sh", 137, "start.sh: line 2: pg_isready: command not found\nwaiting\n" * 3, why="timeout")

    assert outcome.is_broken
    assert "pg_isready: command not found" in outcome.note


@pytest.mark.parametrize(
    "output",
    [
        "/start.sh: line 2: git: command not found\ndone",
        "/start.sh: line 2: conda: command not found\nno conda here, system Python it is\ndone",
        "start.sh: 4: [: =: unexpected operator\nstart.sh: 5: [: unexpected operator\ndone",
        "Bad input is rejected, as expected:\nParseError: no header",
        "/usr/lib/python3.11/asyncio/events.py:80: RuntimeWarning: coroutine 'Pool.close' was never awaited",
        "Error: 0.031 (limit 0.05), PASS",
        "/start.sh: line 2: /opt/conda/etc/profile.d/conda.sh: No such file or directory\ndone",
        "Expecting:\n    Traceback (most recent call last):\n    ValueError: too far\nok\nTest passed.",
        "/start.sh: line 2: aws: command not found\ncontinuing with local data\ndone",
        "/bin/sh: 1: sox: not found\nepoch 1\nepoch 2\ndone",
    ],
)
def test_a_job_may_end_well_without_a_program_that_it_does_not_need(output):
    assert judged("start.sh", 0, output).start == "ends"


@pytest.mark.parametrize(
    "error", ["cannot execute: required file not found", "/gone/python: bad interpreter: No such file or directory"]
)
def test_a_server_does_not_hide_a_worker_whose_interpreter_has_gone(error):
    output = f"/start.sh: line 2: /usr/bin/worker: {error}\n" + "Serving\n" * 5
    outcome = judged("start.sh", 137, output, why="timeout")

    assert outcome.is_broken
    assert "/usr/bin/worker" in outcome.note


@pytest.mark.parametrize(
    "error",
    [
        "PermissionError: [Errno 13] Permission denied: 'a.log'",
        "sqlite3.OperationalError: unable to open database file",
        'PermissionError: [Errno 13] Cache directory "/app/cache" does not exist and could not be created',
        importing("a", "PermissionError: [Errno 13] Permission denied: '/app/cache'")
        + "\n\nThe above exception was the direct cause of the following exception:\n\n"
        + importing("a", "RuntimeError: Could not find /app/cache"),
    ],
)
def test_a_file_that_is_closed_to_the_user_is_a_fault_with_its_own_remedy(error):
    outcome = judged("python a.py", 1, error, user="app")

    assert outcome.is_broken
    assert "COPY --chown" in outcome.note


@pytest.mark.parametrize(
    "error",
    [
        "start.sh: line 2: ./train: Permission denied",
        "start.sh: line 2: ./train: No such file or directory",
        "/run.sh: line 2: /app/logs/train.log: No such file or directory",
        "/run.sh: 2: cannot create /app/logs/train.log: Directory nonexistent",
        "/run.sh: 2: cannot open data.csv: No such file",
        "mkdir: cannot create directory '/app/out': Permission denied",
        "touch: cannot touch '/app/run.lock': Permission denied",
        "sed: couldn't open temporary file ./sedleFdSZ: Permission denied",
        "./run.sh: 2: cd: can't cd to /workspace/src",
        "/run.sh: line 2: $LOG: ambiguous redirect",
        "/run.sh: line 2: cd: /app/src: No such file or directory",
        "bash: train.sh: No such file or directory",
        "start.sh: 2: ./train: Exec format error",
        "/usr/bin/env: 'python': No such file or directory",
        "nohup: failed to run command 'pyhton': No such file or directory",
        "ffmpeg: error while loading shared libraries: libx.so.1: cannot open shared object file: No such file",
        "./train: /lib/x86_64-linux-gnu/libc.so.6: version `GLIBC_2.38' not found (required by ./train)",
        "start.sh: line 5: syntax error: unexpected end of file",
    ],
)
def test_a_script_hides_no_way_in_which_its_program_does_not_start(error):
    assert judged("start.sh", 0, f"{error}\ndone").is_broken
    assert judged("start.sh", 137, error, why="timeout").is_broken


@pytest.mark.parametrize(
    "output",
    [
        "start.sh: line 2: /proc/sys/vm/swappiness: Permission denied",
        "start.sh: line 2: .env: No such file or directory",
        "cp: cannot stat '/mnt/optional/*': No such file or directory\ndone",
        "tee: /sys/kernel/mm/transparent_hugepage/enabled: Read-only file system\ndone",
        "start.sh: line 2: nvidia-smi: command not found\ndone",
        (importing("a", "ImportError: no apex") + "\nfalling back to torch\n") * 4,
        (importing("a", "ConnectionRefusedError: [Errno 111] Connection refused") + "\nretrying\n") * 4,
    ],
)
def test_a_script_may_go_on_after_a_step_that_it_does_not_need(output):
    assert not judged("start.sh", 0, output).is_broken
    assert not judged("start.sh", 137, output, why="timeout").is_broken


def test_a_server_does_not_hide_a_line_of_its_script_that_did_not_run():
    output = "/run.sh: line 2: /logs/worker.log: No such file or directory\n" + "Serving\n" * 5

    assert judged("/run.sh", 137, output, why="timeout").is_broken


def test_no_retry_mends_an_import():
    output = (importing("a", "ModuleNotFoundError: No module named 'b'") + "\nretrying in 1 s\n") * 3

    assert judged("start.sh", 137, output, why="timeout").is_broken


def test_a_server_does_not_hide_a_thread_that_has_died():
    traceback = importing("a", "ValueError: no").replace("<module>", "run")

    assert judged("serve", 137, f"Exception in thread Thread-1 (serve):\n{traceback}\nup", why="timeout").is_broken


def test_a_loop_needs_even_a_program_that_a_job_can_do_without():
    assert judged("start.sh", 137, "start.sh: line 2: git: command not found\nwaiting\n" * 3, why="timeout").is_broken


@pytest.mark.parametrize(
    ("entrypoint", "command", "is_broken"),
    [
        ("", "sh -c python job.py", True),
        ("/bin/bash -c", "python job.py", True),
        ("/bin/bash -o pipefail -lc", "/bin/sh -c 'python job.py'", True),
        ("tini --", "bash -c 'python job.py' --epochs 3", True),
        ("", "sh -c 'python job.py &'", True),
        ("", "sh -c 'python job.py & wait'", False),
        ("", "sh -c 'python job.py'", False),
        ("", "bash -c -l 'python job.py' bash", False),
        ("", "sh -c 'python job.py $@' job --epochs 3", False),
        ("", "bash start.sh -c a.yaml --epochs 3", False),
        ("/bin/sh -c /start.sh", "sleep 3", False),
        ("", "python -c 'print(1)' a", False),
    ],
)
def test_words_that_a_shell_drops_are_a_fault_although_all_ends_well(entrypoint, command, is_broken):
    image = StoredImage("id", "digest", entrypoint=tuple(shlex.split(entrypoint)), command=tuple(shlex.split(command)))

    assert judge_default_command(image, NO_ENTRYPOINT, exited(0, ""), "").is_broken == is_broken


def test_a_command_that_keeps_running_has_started():
    outcome = judged("jupyter lab", 137, "", why="timeout")

    assert (outcome.is_broken, outcome.default_warning) == (False, None)


@pytest.mark.parametrize(
    ("error", "is_broken"),
    [("ModuleNotFoundError: No module named 'cv2'", True), ("FileNotFoundError: '/models/a.pt'", False)],
)
def test_a_server_whose_workers_die_is_judged_as_if_it_had_ended(error, is_broken):
    output = f"Process SpawnProcess-1:\nTraceback (most recent call last):\n{error}\nINFO: Child process [9] died\n"
    outcome = judged("uvicorn a:b --workers 2", 137, output, why="timeout", volumes=["/models"])

    assert outcome.is_broken == is_broken
    assert f"its workers die: {error}" in outcome.note


@pytest.mark.parametrize(
    ("notice", "times", "is_broken"),
    [
        ("ERROR:    Application startup failed. Exiting.", 1, True),
        ("WARN exited: api (exit status 1; not expected)", 3, True),
        ("WARN exited: api (exit status 1; not expected)", 1, False),
    ],
)
def test_a_supervisor_that_outlives_its_worker_has_not_started(notice, times, is_broken):
    output = f"{importing('a', 'ImportError: no cv2')}\n{notice}\n" * times

    assert judged("serve", 137, output, why="timeout").is_broken == is_broken


@pytest.mark.parametrize("error", ["ImportError: libGL.so.1", "sh: 1: jupyter: not found", "can't open file a.py"])
def test_an_error_that_a_program_outlives_is_a_fault_only_if_nothing_follows_it(error):
    assert judged("start", 137, f"starting\n{error}\n", why="timeout").is_broken
    assert judged("start", 137, f"{error}\ngoing on without it\n", why="timeout").start == "stays up"


def test_the_reason_shows_a_launchers_child_and_a_carriage_return():
    output = "python: can't open file '/a.py\r': [Errno 2]\ntorch.errors.ChildFailedError: \n=====\nFailures:\n====="

    assert "python: can't open file '/a.py\\r': [Errno 2]. Correct" in judged("torchrun a.py", 1, output).note


def test_an_entrypoint_with_no_command_is_tried_only_for_the_record():
    image = StoredImage("id", "digest", entrypoint=("tini", "--"))
    trial = Trial(Exit(1, "exited", started=False, has_files=False, disk_full=False), "Nothing to run")
    wrapper = NO_ENTRYPOINT._replace(runs_commands=True)

    assert needs_default_trial(image, NO_ENTRYPOINT, [entrypoint("pytorch", ["cpu"])])
    assert judge_default_command(image, wrapper, trial, "") == wrapper._replace(start="fails")


def test_it_is_run_only_for_the_check_that_reports_on_it():
    image = StoredImage("id", "digest", command=("train",))

    assert needs_default_trial(image, NO_ENTRYPOINT, [entrypoint("pytorch", ["cpu"])])
    assert not needs_default_trial(image, NO_ENTRYPOINT, [Check("other", "other.sh")])


@pytest.mark.parametrize(
    ("words", "why", "start"),
    [
        ("|python3", "exited", "does no work"),
        ("|/bin/bash", "exited", "does no work"),
        ("/entry|bash", "exited", "does no work"),
        ("tini -g --|/bin/sh -c bash", "exited", "does no work"),
        ("/usr/bin/env|bash --login", "exited", "does no work"),
        ("|tail -f /dev/null", "timeout", "does no work"),
        ("|sh -c 'echo up; while true; do sleep 30; done'", "timeout", "does no work"),
        ("|bash -c 'trap : TERM; sleep infinity & wait'", "timeout", "does no work"),
        ("|sh -c 'while true; do python poll.py; sleep 30; done'", "timeout", "stays up"),
        ("|sh -c 'echo hello'", "exited", "ends"),
        ("|sh -c 'echo debug shell; exec bash'", "exited", "does no work"),
        ("sleep|infinity", "timeout", "does no work"),
        ("/bin/echo|python job.py", "exited", "does no work"),
        ("|sh -c 'python job.py && sleep 5'", "exited", "ends"),
        ("|bash start.sh --fast", "exited", "ends"),
        ("|python -m job", "exited", "ends"),
        ("|python --version", "exited", "does no work"),
        ("|python -c 'import torch; print(torch.__version__)'", "exited", "does no work"),
        ("|python -c 'import job; print(job.version); job.main()'", "exited", "ends"),
        ("|python -c 'import job; print(job.row_count())'", "exited", "ends"),
        ("|python -c 'import job; print(job.convert_version())'", "exited", "ends"),
        ("|python -c 'import job'", "exited", "ends"),
        ("|python -c 'import torch, job; print(job.__version__, torch.cuda.device_count())'", "exited", "does no work"),
        ("|lstm_train", "exited", "ends"),
        ("|lscpu", "exited", "does no work"),
        ("|git pull", "exited", "ends"),
        ("|python -m pip list", "exited", "does no work"),
        ("|python job.py --help", "exited", "does no work"),
        ("|papermill in.ipynb out.ipynb --kernel python3", "exited", "ends"),
        ("|tox --discover /usr/bin/python3", "exited", "ends"),
        ("|tox --discover=/usr/bin/python3", "exited", "ends"),
        ("|ttyd bash", "timeout", "stays up"),
    ],
)
def test_a_bare_shell_or_a_sleep_does_no_work(words, why, start):
    entrypoint, command = (tuple(shlex.split(part)) for part in words.split("|"))
    image = StoredImage("id", "digest", entrypoint=entrypoint, command=command)
    trial = Trial(Exit(0, why, started=False, has_files=False, disk_full=False), "Welcome")

    assert judge_default_command(image, NO_ENTRYPOINT, trial, "here").start == start


@pytest.mark.parametrize(
    ("code", "output", "is_broken"),
    [
        (2, "Usage: lint [options] input ...\n\nlint: error: input not specified", False),
        (
            2,
            "Usage: a [OPTIONS]\n\nError: exactly 1 of the following parameters must be set:\n  --file\n  --dir",
            False,
        ),
        (2, "Please pass at least one file or directory", False),
        (2, "usage: a.py [-h] [files ...]\na.py: error: nothing to do.", False),
        (1, "The database is down", True),
        (2, "", True),
        (2, "usage: a [-h]\na: error: there is no config.yaml", True),
        (2, "usage: a [-h]\na: error: unrecognized arguments: fast", True),
        (2, "Usage: a [OPTIONS]\nError: No such command 'serv'.", True),
        (2, "MODEL_ID is not set", True),
    ],
)
def test_a_parser_may_ask_for_arguments_in_any_words_that_name_nothing(code, output, is_broken):
    def try_with(arguments):
        return exited(0, "usage: a") if arguments == ["--help"] else exited(code, output)

    image = StoredImage("id", "digest", entrypoint=("program",))

    assert judge_entrypoint(image, exited(1, "no"), try_with, "on `docker run`").is_broken == is_broken


@pytest.mark.parametrize(
    ("then", "start"), [("Training finished, continuing with cleanup", "fails"), ("Warm-up failed, continuing", "ends")]
)
def test_a_script_that_reports_success_has_not_noticed_the_crash(then, start):
    assert judged("run.sh", 0, f"{importing('a', 'ValueError: no rows')}\n{then}").start == start


@pytest.mark.parametrize(("then", "start"), [("not writable, using /tmp instead", "ends"), ("Done", "fails")])
def test_a_script_may_do_without_a_folder_if_it_says_so(then, start):
    assert judged("run.sh", 0, f"mkdir: cannot create directory '/var/a': Permission denied\n{then}").start == start


@pytest.mark.parametrize(("error", "is_advised"), [("OSError: no file /models/a.pt", True), ("KeyError: 'ID'", False)])
def test_a_volume_is_advised_only_for_a_missing_file(error, is_advised):
    assert ("VOLUME" in judged("python a.py", 1, error).note) == is_advised


@pytest.mark.parametrize("then", ["conda is ready", "Error: no conda", "/start.sh: line 3: conda: command not found"])
def test_a_script_does_not_do_without_a_program_just_by_naming_it(then):
    assert judged("start.sh", 0, f"/start.sh: line 2: conda: command not found\n{then}\ndone").is_broken


@pytest.mark.parametrize(
    ("command", "listens", "is_broken"),
    [
        ("python a.py", True, False),
        ("python a.py", False, True),
        ("python launch.py", True, True),
        ("a.sh", True, True),
    ],
)
def test_a_server_that_listens_has_caught_its_own_traceback(command, listens, is_broken):
    output = f"{importing('ujson', 'ImportError: no ujson')}\nServing"
    trial = Trial(Exit(137, "timeout", started=False, has_files=False, disk_full=False), output, listens=listens)
    image = StoredImage("id", "digest", command=tuple(command.split()))

    assert judge_default_command(image, NO_ENTRYPOINT, trial, "here").is_broken == is_broken


@pytest.mark.parametrize(
    ("command", "before", "error", "start"),
    [
        ("python a.py", "ERROR Row 'soon' is malformed", "ValueError: no float", "ends"),
        ("a.sh", "ERROR Row 'soon' is malformed", "ValueError: no float", "fails"),
        ("python a.py", "ERROR Row 1 is malformed", "ImportError: no lxml", "fails"),
        ("python a.py", "ERROR The settings are malformed", "ValueError: no float", "fails"),
    ],
)
def test_a_job_may_log_a_bad_row_and_go_on(command, before, error, start):
    assert judged(command, 0, f"{before}\n{importing('a', error)}\nINFO Done").start == start


def test_the_verdict_keeps_the_backslashes_of_its_reason():
    reason = r"can't open file 'job.py\r' in C:\code"
    variables = {"DLMATRIX_JOB_ENTRYPOINT_FAULT": reason}
    script = entrypoint("pytorch", ["cpu"]).script
    done = subprocess.run(["/bin/sh", script], env=variables, capture_output=True, text=True, check=False)

    assert done.stdout == f"FAILED: {reason}\n"


@pytest.mark.parametrize("is_healthy", [True, False])
def test_a_script_may_wait_for_a_server_that_becomes_healthy(is_healthy):
    output = f"{importing('a', 'ConnectionRefusedError: [Errno 111] Connection refused')}\nThe server is up"
    ending = Exit(137, "timeout", started=False, has_files=False, disk_full=False)

    assert Trial(ending, output, is_healthy=is_healthy).has_worked == is_healthy


@pytest.mark.parametrize(
    ("line", "is_broken"),
    [
        ("find: '/opt/venv/bin/convert': No such file or directory", True),
        ("find: \u2018convert\u2019: No such file or directory", True),
        ("setsid: failed to execute serve: No such file or directory", True),
        ("stdbuf: failed to run command 'train': Permission denied", True),
        ("time: cannot run train: No such file or directory", True),
        ("sudo: train: command not found", True),
        ("find: '/tmp/cache': No such file or directory", False),
    ],
)
def test_a_program_is_missed_whichever_other_was_to_start_it(line, is_broken):
    assert judged("run.sh", 0, f"{line}\nall done").is_broken == is_broken


def test_a_job_may_succeed_at_its_second_attempt():
    output = f"ERROR:root:Attempt 1 of 3 failed\n{importing('a', 'TimeoutError: locked')}"

    assert judged("python a.py", 0, output).is_broken
    assert judged("python a.py", 0, f"{output.replace('1 of 3', '3/3')}\nDone").is_broken
    assert not judged("python a.py", 0, f"{output}\nDone").is_broken
    assert not judged("python a.py", 0, f"{output}\nINFO:root:Attempt 2 succeeded").is_broken
    assert not judged("run.sh", 0, f"{output}\nattempt failed, trying again in 1s\n10 rows").is_broken


@pytest.mark.parametrize(("script", "lacks_them"), [("python a.py", True), ('exec python a.py "$@"', False)])
def test_an_entrypoint_is_told_to_use_brackets_only_if_it_drops_its_arguments(script, lacks_them):
    image = StoredImage("id", "digest", entrypoint=("/bin/sh", "-c", script), command=("--fast",))
    failure = exited(1, "KeyError: 'MODEL'")

    assert ("brackets" in judge_entrypoint(image, failure, lambda _: failure, "").note) == lacks_them


def test_an_entrypoint_that_fails_to_run_its_command_is_quoted():
    failure = exited(0, "/start.sh: line 2: /logs/job.log: No such file or directory")
    outcome = judge_entrypoint(StoredImage("id", "digest", entrypoint=("/start.sh",)), failure, lambda _: failure, "")

    assert outcome.is_broken
    assert "/logs/job.log: No such file" in outcome.note
    assert "exec" not in outcome.note


@pytest.mark.parametrize(
    ("output", "start"), [("Starting at 10:02 on 9f3c", "does no work"), ("Starting\nTrained", "ends")]
)
def test_a_wrapper_that_says_no_more_than_its_banner_starts_nothing(output, start):
    image = StoredImage("id", "digest", entrypoint=("/start.sh",))
    with_ours = Exit(42, "exited", started=True, has_files=False, disk_full=False)
    wrapper = judge_entrypoint(image, Trial(with_ours, "Starting at 10:01 on 77ab: sh"), None, "")

    assert judge_default_command(image, wrapper, exited(0, output), "").start == start


@pytest.mark.parametrize(
    "error",
    ["line 2: warm: command not found", "2: warm: not found", "line 2: /logs/a.log: No such file or directory"],
)
def test_a_script_needs_no_suffix(error):
    assert judged("start", 0, f"/usr/local/bin/start: {error}\n" + "epoch\n" * 5).is_broken


@pytest.mark.parametrize(
    ("error", "last", "start"),
    [
        ("pak.ZipError: corrupt", "Imported 2 files, 1 quarantined", "ends"),
        ("pak.ZipError: corrupt", "Imported 0 files, 3 errors", "fails"),
        ("pak.ZipError: corrupt", "Ended after 12 seconds", "fails"),
        ("PermissionError: /out", "Imported 2 files", "fails"),
    ],
)
def test_a_job_may_log_a_bad_input_and_count_the_others(error, last, start):
    assert judged("python a.py", 0, f"ERROR:root:b.zip\n{importing('a', error)}\n{last}").start == start


def test_a_job_may_print_a_word_that_ends_as_errors_do():
    assert judged("list a.dbc", 0, "EngineSpeed\nEngineError").start == "ends"


@pytest.mark.parametrize(("retried", "has_worked"), [("a.py", True), ("b.py", False)])
def test_a_program_that_works_at_last_has_got_over_its_errors_and_their_causes(retried, has_worked):
    ending = Exit(0, "exited", started=False, has_files=False, disk_full=False)
    cause = importing("a", "OSError: refused").replace("/app/a.py", "/lib/urllib.py")
    output = f"{cause}\n\nDuring handling of the above exception:\n\n{importing('a', 'OSError: no server')}\nSeeded"

    assert Trial(ending, output, excused=[retried]).has_worked == has_worked


def test_a_command_that_the_shell_cannot_expand_has_not_run():
    assert judged(
        "start.sh", 0, './start.sh: line 4: BATCH / GPUS: division by 0 (error token is "GPUS")\nDone'
    ).is_broken


@pytest.mark.parametrize(
    ("output", "start"), [("Welcome at 10:02", "ends silently"), ("Welcome at 10:02\n0.93", "ends")]
)
def test_an_entrypoints_banner_is_not_its_commands_output(output, start):
    image = StoredImage("id", "digest", entrypoint=("/start.sh",), command=("python", "job.py"))
    wrapper = NO_ENTRYPOINT._replace(runs_commands=True, wraps_checks=True, greeting="Welcome at 10:01")

    assert judge_default_command(image, wrapper, exited(0, output), "").start == start


def test_a_program_that_is_interrupted_has_not_failed():
    interrupted = importing("a", "KeyboardInterrupt")

    assert not judged("start.sh", 0, f"{interrupted}\nDone").is_broken
    assert judged("start.sh", 0, f"{importing('a', 'OSError: full')}\n{interrupted}\nDone").is_broken


@pytest.mark.parametrize(("error", "is_broken"), [("ModuleNotFoundError", True), ("ConnectionResetError", False)])
def test_a_servers_task_may_die_only_of_a_lost_connection(error, is_broken):
    code = f"import asyncio\nasync def task(): raise {error}('x')\n"
    code += "async def main(): asyncio.create_task(task()); await asyncio.sleep(0.01)\nasyncio.run(main())"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr

    assert judged("python app.py", 137, f"{output}Serving\n", why="timeout").is_broken == is_broken
