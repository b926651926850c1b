"""A default command that fails also fails the `entrypoint` check, unless it asks for what its users give it."""

import json
import shlex

import pytest

from dlmatrix import Check
from dlmatrix.matrix.catalog.common import entrypoint
from dlmatrix.matrix.results.result import ImageContents
from dlmatrix.runners.hosts.detached import Exit
from dlmatrix.runners.images.engine import StoredImage
from dlmatrix.runners.runtimes.entrypoint import (
    NO_ENTRYPOINT,
    Trial,
    judge_default_command,
    judge_entrypoint,
    needs_default_trial,
)

NO_STREAMLIT_SCRIPT = "Usage: streamlit run [OPTIONS] TARGET\n\nError: Invalid value: File does not exist: app.py"
NO_TOKEN = """  File "<frozen os>", line 679, in __getitem__\nKeyError: 'HF_TOKEN'"""
HELP = "Usage: a.py [OPTIONS] COMMAND\n\nOptions:\n  --on-error TEXT\n\nCommands:\n  serve\n  test\n  train"
WORDY_HELP = "Usage: a\n  --socket PATH  Specify no file under /tmp. A mode is required:\n  --mode"
NO_FIELD = "pydantic_core.ValidationError: 1 validation error for Config\nmodel_uri\n  Field required"
NO_FFMPEG = """Traceback (most recent call last):
  File "/usr/lib/python3.11/subprocess.py", line 1901, in _execute_child
FileNotFoundError: [Errno 2] No such file or directory: 'ffmpeg'"""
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


def judged(command, code, output, why="exited", user=""):
    image = StoredImage("id", "digest", command=tuple(command.split()), contents=ImageContents(user=user))
    trial = Trial(Exit(code, why, started=False, has_files=False, disk_full=False), output)
    return judge_default_command(image, NO_ENTRYPOINT, trial, "on `docker run`")


@pytest.mark.parametrize(
    ("command", "code", "output"),
    [
        ("serve", 127, "[FATAL tini (7)] exec serve failed: No such file or directory"),
        ("serve", 1, "Running as jovyan: serve\nsudo: serve: command not found"),
        ("serve", 1, 'error: exec: "serve": executable file not found in $PATH'),
        ("/app/serve", 255, "exec /app/serve: exec format error"),
        ("/app/serve", 128, 'exec: "/app/serve": stat /app/serve: no such file or directory: unknown'),
        ("python app.py", 2, "python: can't open file '/app/app.py': [Errno 2] No such file or directory"),
        ("python -m app", 1, "/usr/bin/python: No module named app"),
        ("uvicorn main:app", 3, 'ERROR:    Error loading ASGI app. Could not import module "main".'),
        ("gunicorn -b 0.0.0.0:$PORT a:b", 1, "Error: '$PORT' is not a valid port number."),
        ("flask --app server run", 2, "Error: Could not import 'server'."),
        ("gunicorn -k gevent a:b", 1, "RuntimeError: gevent worker requires gevent 24.10.1 or higher\n]"),
        ("uvicorn a:b", 1, 'RuntimeError: Form data requires "python-multipart" to be installed.\nYou can install it'),
        ("gunicorn a:b", 3, "ModuleNotFoundError: No module named 'a'\n[1] [ERROR] Reason: Worker failed to boot."),
        ("torchrun a.py", 1, "python: can't open file '/a.py': [Errno 2]\ntorch.errors.ChildFailedError: \n====="),
        ("python a.py", 1, "    type X = int\n         ^\nSyntaxError: invalid syntax"),
        ("python a.py", 1, "ImportError: cannot import name 'SAVE_STATE_WARNING' from 'torch.optim.lr_scheduler'"),
        ("python a.py", 1, "OSError: libgomp.so.1: cannot open shared object file: No such file or directory"),
        ("python a.py", 1, "AttributeError: module 'numpy' has no attribute 'float'.\nIt was an alias."),
        ("python a.py", 1, importing("lib", "AttributeError: `np.float_` was removed").replace("-packages", "")),
        ("python a.py", 1, importing("pandas", "ValueError: numpy.dtype size changed")),
        ("python a.py", 1, importing("opuslib", "Exception: Could not find Opus library. Make sure it is installed.")),
        ("python a.py", 1, "UserWarning: old\n" + importing("a", "ModuleNotFoundError: No module named 'b'")),
        ("python a.py", 1, importing("a", "ImportError: no cv2") + "\nStartup failed. See /var/log/app.log"),
        ("python a.py", 1, importing("a", "ImportError: libGL.so.1") + "\nInstall it, or set LD_LIBRARY_PATH"),
        ("python a.py", 1, "Using device cpu\n" + importing("a", "ImportError: no cv2") + "\nStopping"),
        ("start.sh", 3, "No module named 'pandas'"),
        ("hypercorn a:b", 0, "Process SpawnProcess-1:\n" + importing("a", "ImportError: no cv2")),
        ("streamlit run app.py", 2, NO_STREAMLIT_SCRIPT),
        ("gunicorn -c conf.py a:b", 1, "Error: 'conf.py' doesn't exist"),
        ("bash -c start", 1, "bash: line 1: /opt/venv/bin/activate: No such file or directory"),
        ("python a.py", 1, "Error locating target 'timm.create_model', set env var HYDRA_FULL_ERROR=1\nfull_key: a"),
        ("uvicorn a:b", 1, "pydantic.errors.PydanticImportError: `BaseSettings` has been moved\n\nSee the guide"),
        ("uvicorn a:b", 1, "PermissionError: [Errno 13] Permission denied: '/app/a.py'"),
        ("fastapi run", 1, 'RuntimeError: To use the fastapi command, please install "fastapi[standard]":'),
        ("python /app", 1, "/usr/bin/python: can't find '__main__' module in '/app'"),
        ("celery -A nosuch worker", 2, "Unable to load celery application.\nThe module nosuch was not found."),
        ("python a.py", 1, "OSError: PortAudio library not found"),
        ("sh start.sh", 2, "start.sh: 2: set: Illegal option -o pipefail"),
        ("bash start.sh", 2, "start.sh: line 2: set: pipefail\r: invalid option name"),
        ("sh start.sh", 2, "sh: 0: cannot open start.sh: No such file"),
        ("serve", 127, "serve: error while loading shared libraries: libGL.so.1: cannot open shared object file"),
        ("./start.sh", 2, "./start.sh: 2: .: cannot open /opt/venv/bin/activate: No such file"),
        ("./start.sh", 1, "./start.sh: line 2: /app/env.sh: No such file or directory"),
        ("python a.py --epoch 3", 1, "Usage:\n  a.py --steps=N"),
        ("start.sh", 0, '  File "/a.py", line 1\n    type X = int\n         ^\nSyntaxError: invalid syntax\ndone'),
        ("start.sh", 0, "python3: can't open file '/a.py': [Errno 2] No such file or directory\ndone"),
        ("start.sh", 0, "/usr/bin/python: No module named train\ndone"),
        (
            "start.sh",
            0,
            "GPU unavailable\n" + importing("a", "ImportError: No module named 'a'") + "\ndone",
        ),
        ("start.sh", 0, "/usr/bin/python: Error while finding module specification for 'a.b' (No module)\ndone"),
        ("start.sh", 0, "No config.yaml, so using the defaults\nSegmentation fault"),
        ("start.sh", 0, "start.sh: line 2:     7 Illegal instruction     (core dumped) python a.py\ndone"),
        ("start.sh", 0, "terminate called without an active exception\nAborted (core dumped)\ndone"),
        ("start.sh", 0, FROM_HYDRA),
        ("start.sh", 0, FROM_TYPER),
        ("start.sh", 0, "train.py 3 <module>\nimport pandas\n\nModuleNotFoundError:\nNo module named 'pandas'"),
        ("start.sh", 0, 'File "/a.py", line 4, in <module>\n--> 4 a @ b\n\x1b[31mRuntimeError: \x1b[0mshapes\ndone'),
        ("start.sh", 0, FROM_A_TASK_GROUP),
        ("start.sh", 0, importing("a", "ValueError: no") + "\nException ignored in: a\n" + importing("a", "OSError: ")),
        ("serve", 139, ""),
        ("serve", 1, "something that nobody has seen before"),
        ("python a.py", 132, "No config was given, so using the defaults\nIllegal instruction (core dumped)"),
        ("python a.py", 1, "NameError: name 'MODEL_DIR' is not defined"),
        ("python a.py", 1, "lark.exceptions.GrammarError: Rule 'SIGNED_INT' used but not defined (in rule start)"),
        ("python a.py", 1, "pint.errors.UndefinedUnitError: 'TFLOPS' is not defined in the unit registry"),
        ("python a.py", 1, "ValueError: BATCH_SIZE must be a multiple of 8"),
        ("python a.py", 1, "ValueError: The checkpoint is missing keys: fc.bias"),
        ("python a.py", 1, "ValueError: Model resnet51 not found in the registry"),
        ("python a.py", 1, "TypeError: Client.__init__() got an unexpected keyword argument 'api_key'"),
        ("python a.py", 1, "PIL.UnidentifiedImageError: cannot identify image file '/app/logo.png'"),
        ("python a.py", 1, "ValueError: /app/config.yaml is not valid YAML"),
        ("python a.py", 1, "ValueError: Could not parse '/app/labels.json'"),
        ("python a.py", 1, "ValueError: No configurable matching 'trainer'."),
        ("python a.py", 1, "ValueError: missing key lr in /app/config.yaml"),
        ("taskiq worker a:b", 0, "Process worker-0:\n" + importing("a", "ImportError: no cv2") + "\nretrying"),
        ("python -m doit", 3, "ERROR: Could not find dodo file '/app/dodo.py'.\nPlease use '-f' to specify file name."),
        ("python a.py", 1, "Python 3.12 or higher is required"),
        ("python a.py", 1, "RuntimeError: ffmpeg is required"),
        ("python a.py", 1, "RuntimeError: HDF5 support is required"),
        ("start.sh", 1, "Error: Unable to access jarfile /app/tika.jar"),
        ("start.sh", 1, 'Error: Snakefile "/app/Snakefile" not found.'),
        ("poetry run serve", 1, "Poetry could not find a pyproject.toml file in /app or its parents"),
        ("uv run serve", 2, "error: Failed to spawn: `serve`\n  Caused by: No such file or directory (os error 2)"),
        ("start.sh", 1, "timeout: failed to run command 'serve': No such file or directory"),
        ("python a.py", 1, "FileNotFoundError: [Errno 2] No such file or directory: '/app/plugin.py'"),
        ("python a.py", 1, "FileNotFoundError: [Errno 2] No such file or directory: '/app/libops.so'"),
        ("python a.py", 1, "FileNotFoundError: [Errno 2] No such file or directory: '/usr/share/zoneinfo/UTC'"),
        ("python a.py", 1, "FileNotFoundError: [Errno 2] No such file or directory: '/Users/me/data.csv'"),
        ("python a.py", 1, "RuntimeError: Could not find /usr/bin/tesseract"),
        ("start.sh", 1, "Error: JAVA_HOME is not set and no 'java' command could be found in your PATH."),
        ("python a.py", 1, "OSError: CUDA_HOME environment variable is not set."),
        ("start.sh", 1, "/etc/bash.bashrc: line 7: PS1: unbound variable"),
        ("python a.py", 1, "ValueError: Invalid value for environment variable LOG_LEVEL: 'verbos'"),
        ("start.sh", 1, "start.sh: line 2: .env: No such file or directory\nloading\nchecking\nthe self-test failed"),
        ("sh start", 2, "sh: 0: cannot open start: No such file"),
        ("python a.py", 1, "TypeError: Client.__init__() got an unexpected keyword argument 'proxies'"),
        ("python a.py", 1, "AssertionError: Torch not compiled with CUDA enabled"),
        ("python a.py", 1, "PermissionError: [Errno 13] Permission denied: '/app/logs'"),
        ("python a.py", 1, "importlib.metadata.PackageNotFoundError: No package metadata was found for app"),
        ("python a.py", 1, "FileNotFoundError: No such file or directory: '/usr/lib/python3/dist-packages/a/b.json'"),
        ("python a.py", 1, NO_FFMPEG),
        ("python a.py", 1, NO_FIELD),
        ("sh start.sh", 0, importing("a", "ModuleNotFoundError: No module named 'b'") + "\nTraining finished"),
        ("twistd web", 1, "builtins.FileNotFoundError: '/a/b'\n12:00 [stderr#error] PermissionError: '/a/b'"),
        ("twistd -y server.tac", 1, "Failed to load application: [Errno 2] No such file or directory: 'server.tac'"),
        ("python a.py", 1, "FileNotFoundError: [Errno 2] No such file or directory: '/var/log/app/app.log'"),
        ("python a.py", 1, "_pickle.UnpicklingError: A class/function is not allowed. Do not see https://a.org/b/c"),
        ("python a.py", 1, "ValueError: The layers differ in size. You can specify `ignore_mismatched_sizes`"),
        ("papermill a.ipynb", 1, "FileNotFoundError: [Errno 2] No such file or directory: 'a.ipynb'"),
        ("python a.py", 1, 'environs.EnvError: Environment variable "PORT" invalid: Not a valid integer.'),
        ("waitress-serve a:b", 1, "Error: option --prot not recognized\n" + WORDY_HELP),
        ("python -m waitress a:b", 0, "Error: Bad object name 'b'\n" + WORDY_HELP),
        ("celery worker", 1, "zoneinfo._common.ZoneInfoNotFoundError: 'No time zone found with key UTC'"),
        ("python a.py", 1, "botocore.exceptions.DataNotFoundError: Unable to load data for: endpoints"),
        ("python a.py", 1, "    print(settings['BATCH_SIZE'])\nKeyError: 'BATCH_SIZE'"),
        ("python a.py", 1, "ValueError: numpy.dtype size changed, and does not match"),
        ("python a.py trian", 2, "Usage: a.py COMMAND\n╭─ Error ─╮\n│ No such command 'trian'. │\n╰─╯"),
        ("python a.py --epoch 3", 2, "usage: a.py [--model MODEL]\na.py: error: unrecognized arguments: --epoch 3"),
        ("jupyter lab", 1, "Jupyter command `jupyter-lab` not found."),
        ("jupyter lab", 1, "[C ServerApp] Running as root is not recommended. Use --allow-root to bypass."),
        ("a run --steps x", 2, "usage: a run [--steps N]\na run: error: argument --steps: invalid int value: 'x'"),
        ("a -x", 1, "a: unrecognized option '-x'\nUsage: a [OPTION]... FILE"),
        ("a --x 1", 1, "Option --x not recognized\nusage: a [options]"),
        ("bash --x", 2, "bash: --x: invalid option\nUsage:\tbash [option] ..."),
        ("python --x a.py", 2, "unknown option --x\nusage: python [option] ... [-c cmd | -m mod | file | -] [arg] ..."),
        ("a -x", 2, "usage: Our Trainer (v2) [-h]\nOur Trainer (v2): error: unrecognized arguments: -x"),
        ("a --modle x", 2, "usage: a [-h] --model M\na: error: the following arguments are required: --model"),
        ("start.sh trian", 1, "Unknown command: trian\nUsage: start.sh COMMAND"),
        ("start.sh trian", 1, "Usage: /usr/bin/start.sh {train|serve}"),
        ("start.sh", 0, "start.sh: line 2: ${A.B}: bad substitution\ndone"),
        ("python a.py", 1, "FileNotFoundError: [Errno 2] No such file or directory: '~/a.yaml'"),
        ("python a.py", 1, "FileNotFoundError: [Errno 2] No such file or directory: 'a.yaml\r'"),
        ("a", 1, "Configuration error: unexpected key 'comand'\nusage: a [-c FILE]"),
        ("xonsh train.xsh", 1, "xonsh: train.xsh: No such file."),
        ("julia train.jl", 1, 'ERROR: SystemError: opening file "/app/train.jl": No such file or directory'),
        ("a db init -x", 2, "usage: a db init NAME\na db init: error: unrecognized arguments: -x"),
        ("a run --prot 80", 2, "usage: a run [DIR ...]\na run: error: argument DIR: No such file or directory: '/80'"),
        ("python a.py --in a.csv", 1, "FileNotFoundError: [Errno 2] No such file or directory: '--in'"),
        ("start.sh", 0, "./start.sh: line 2: torchrunn: command not found\n=====\nJob finished\nSat Jan 2\n====="),
        ("start.sh", 0, "starting\nImportError: libGL.so.1"),
        ("start.sh", 0, "starting\nsh: 1: jupyter: not found"),
        ("start.sh", 0, "/start.sh: line 2: pyhton: command not found\nTraining finished"),
        ("start.sh", 0, "python: can't open file 'a.py': [Errno 2] No such file or directory"),
    ],
)
def test_what_the_image_lacks_is_a_fault(command, code, output):
    assert judged(command, code, output).is_broken


@pytest.mark.parametrize(
    ("command", "code", "output"),
    [
        ("python app.py", 1, "FileNotFoundError: [Errno 2] No such file or directory: '/data/train.csv'"),
        ("python app.py", 1, "No module named 'apex', so going on without it\n" + NO_TOKEN),
        ("python app.py", 1, "ImportError: libcuda.so.1: cannot open shared object file"),
        ("python app.py", 1, "ImportError: no apex\n\nDuring handling of that:\n\n" + NO_TOKEN),
        ("serve", 2, "usage: serve --model MODEL"),
        ("serve", 2, "W dso_loader.cc] libnvinfer.so.7: cannot open shared object file\nusage: serve --model MODEL"),
        ("python a.py", 1, importing("myapp", "RuntimeError: Set HF_TOKEN first")),
        ("python a.py", 1, "WARNING:root:no apex\n" + importing("a", "ImportError: no apex") + "\nMount a model"),
        ("python a.py", 1, importing("a", "ImportError: no apex") + "\nerror: MODEL_DIR is not set"),
        ("python a.py", 2, importing("a", "ImportError: no apex") + "\na.py: error: Set HF_TOKEN first"),
        ("python a.py", 1, "WARNING: ModuleNotFoundError: No module named 'apex'\nThere is no model"),
        ("python a.py", 1, "FileNotFoundError: [Errno 2] No such file or directory: '/configs/model.py'"),
        ("serve", 1, "pynvml.NVMLError: NVML Shared Library Not Found"),
        ("serve", 1, "serve: /models: No such file or directory"),
        ("start.sh", 2, "/start.sh: 3: MODEL_ID: parameter not set"),
        ("start.sh", 1, "/start.sh: line 3: MODEL_ID: unbound variable"),
        ("python a.py", 1, "RuntimeError: Found no NVIDIA driver on your system."),
        ("python a.py", 1, "RuntimeError: No CUDA GPUs are available"),
        ("python a.py", 1, "ValueError: env:// rendezvous: environment variable RANK expected, but not set"),
        ("python a.py", 1, "TypeError: int() argument must be a string or a real number, not 'NoneType'"),
        ("python a.py", 1, "redis.exceptions.ConnectionError: Error -2 connecting to redis:6379"),
        ("python a.py", 1, "botocore.exceptions.NoCredentialsError: Unable to locate credentials"),
        ("python a.py", 1, "decouple.UndefinedValueError: MODEL_NAME not found. Declare it as envvar"),
        ("rq worker", 1, "ERROR:root:Error 99 connecting to localhost:6379. Cannot assign requested address"),
        ("python a.py", 1, "environs.EnvValidationError: Environment variables invalid: {'PORT': ['not set.']}"),
        ("python a.py", 1, "dynaconf.validator.ValidationError: MODEL_NAME is required in env main"),
        ("python a.py a.csv", 1, "FileNotFoundError: [Errno 2] No such file or directory: 'a.csv'"),
        ("python a.py", 1, "FileNotFoundError: [Errno 2] No such file or directory: '/run/secrets/token'"),
        ("python a.py", 2, "Parameter --data requires an argument."),
        ("python a.py", 2, "Error: Switch --data is mandatory\nUsage:\n    a.py [SWITCHES]"),
        ("python a.py", 1, "soundfile.LibsndfileError: Error opening '/data/input.wav': System error."),
        ("python a.py", 1, 'psycopg2.OperationalError: connection to server on socket "/var/run/postgresql/.s" failed'),
        ("python a.py", 1, "sqlite3.OperationalError: unable to open database file"),
        ("python a.py", 1, "pptx.exc.PackageNotFoundError: Package not found at '/data/deck.pptx'"),
        ("python a.py", 1, "ValueError: model_id is required"),
        ("python a.py", 1, "A prompt is required."),
        ("python a.py", 1, "ValueError: PORT is required"),
        ("python a.py", 1, "ValueError: environment variable PORT must be an integer, got None"),
        ("python a.py", 1, "FileNotFoundError: [Errno 2] No such file or directory: '/usr/src/app/data/train.csv'"),
        ("python a.py", 1, "FileNotFoundError: [Errno 2] No such file or directory: '/models/pytorch_model.bin'"),
        ("serve", 1, "/usr/local/bin/serve: line 3: MODEL_ID: unbound variable"),
        ("serve", 1, "/usr/local/bin/serve: cannot open /models/a.pt: No such file or directory"),
        ("pytest", 5, "collected 0 items\n===== no tests ran in 0.00s ====="),
        ("python a.py", 1, "Run name: Aborted!"),
        ("python a.py", 1, "sqlalchemy.exc.ArgumentError: Expected string or URL object, got None"),
        ("python a.py", 2, HELP),
        ("python a.py", 1, "    path = sys.argv[1]\n           ~~~~~~~~^^^\nIndexError: list index out of range"),
        ("python a.py", 1, "botocore.exceptions.NoRegionError: You must specify a region."),
        ("python a.py", 1, "ValueError: num_samples should be a positive integer value, but got num_samples=0"),
        ("python a.py --steps 3", 1, "Usage:\n  a.py --steps=N DATA"),
        ("python a.py --steps 3", 1, "Usage:\n  a.py [options] DATA"),
        ("uv run --no-sync a.py", 1, "Usage:\n  a.py DATA"),
        ("python a.py", 2, "ERROR: The function received no value for the required argument: data\n" + HELP),
        ("python a.py", 1, f'  File "/lib/pydantic_settings/main.py", line 1\n{NO_FIELD}'),
        ("python a.py", 1, "AssertionError: No images found in /data"),
        ("python a.py", 1, "ValueError: weights.pt is missing"),
        ("python a.py", 1, "OSError: Can't load tokenizer for '/models/bert'."),
        ("python a.py", 1, "NotADirectoryError: /data is not a directory"),
        ("python a.py", 1, "RuntimeError: Could not find /models/best.pt"),
        ("python a.py", 1, "RuntimeError: Model not found in /models"),
        ("python a.py", 1, "RuntimeError: Missing HF_TOKEN"),
        ("python a.py", 1, "RuntimeError: HF_TOKEN is not defined"),
        ("python a.py", 1, "RuntimeError: PORT must be set"),
        ("python a.py", 1, "nats.errors.NoServersError: nats: no servers available for connection"),
        ("python a.py", 1, "environ.exceptions.MissingEnvValueError: APP_BUCKET"),
        ("python a.py", 1, "pyhocon.ConfigSubstitutionException: Cannot resolve variable ${MODEL_ID} (line: 1)"),
        ("python a.py", 1, "EOFError: EOF when reading a line"),
        ("a --model x", 2, "usage: a -m M DATA\na: error: the following arguments are required: DATA"),
        ("a --mod=x", 2, "usage: a --model M DATA\na: error: the following arguments are required: DATA"),
        ("start.sh train", 1, "Usage: start.sh {train|serve} DATA"),
        ("start.sh", 1, "Unknown command: \nUsage: start.sh {train|serve}"),
        ("a", 1, "Error: MODEL_ID is not set (see --help)"),
        ("a", 1, "a error: configuration file not found, please provide one with the --config option\nusage: a"),
        ("a", 2, "usage: a [FILE]\na: error: You must specify a format when providing input via STDIN."),
        ("a", 2, "usage: a (--url U | --file F)\na: error: one of the arguments --url --file is required"),
        ("serve model.onnx", 1, "serve: model.onnx: No such file."),
        ("a /data/a.fa", 1, "pyfaidx.FastaNotFoundError: Cannot read FASTA from file /data/a.fa"),
        ("a run", 2, "usage: a run DATA\na run: error: the following arguments are required: DATA"),
        ("python a.py", 1, "FileNotFoundError: [Errno 2] No such file or directory: '/models/1'"),
        ("python a.py", 2, "usage: a.py --model MODEL\na.py: error: the following arguments are required: --model"),
        ("serve", 127, "serve: error while loading shared libraries: libcuda.so.1: cannot open shared object file"),
    ],
)
def test_what_a_user_or_a_host_gives_is_a_warning(command, code, output):
    outcome = judged(command, code, output)

    assert not outcome.is_broken
    lines = [line.strip() for line in output.splitlines()]
    assert lines[-1] in outcome.default_warning or lines[0] in outcome.default_warning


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
        ("train", 'Not enough arguments (missing: "data")', False),
        ("", "FATAL Flags parsing error: Flag --data must have a value other than None.\nPass --helpshort", False),
        ("", "╭─ Required options ─╮\n│ --data STR │\n│ For full helptext, run: │\n│ a.py --help │\n╰─╯", False),
        ("a:b", "Error: Bad object name 'b'\n" + WORDY_HELP, True),
        ("", "omegaconf.errors.MissingMandatoryValue: Missing mandatory value: data_dir", False),
        ("--input /data/a.csv", "FileNotFoundError: [Errno 2] No such file or directory: '/data/a.csv'", False),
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


def exited(code, output):
    return Trial(Exit(code, "exited", started=False, has_files=False, disk_full=False), output)


@pytest.mark.parametrize(("on_help", "is_broken"), [("usage: a MODEL DATA OUT", False), ("given --help", True)])
def test_an_entrypoint_that_accepts_our_command_as_its_arguments_is_sound_if_it_has_a_parser(on_help, is_broken):
    def try_with(arguments):
        return exited(0, on_help) if arguments else exited(2, "usage: a\na: error: these arguments are required: out")

    image = StoredImage("id", "digest", entrypoint=("program",))

    assert judge_entrypoint(image, exited(0, "ok"), try_with, "on `docker run`").is_broken == is_broken


def test_the_shell_form_of_an_entrypoint_is_named_when_it_drops_the_arguments():
    refusal = exited(2, "Usage: t.py\nError: Missing option '--epochs'.")
    image = StoredImage("id", "digest", entrypoint=("/bin/sh", "-c", "python t.py"))

    assert "without brackets" in judge_entrypoint(image, refusal, lambda _: refusal, "on `docker run`").note


@pytest.mark.parametrize(("error", "is_broken"), [(NO_TOKEN, False), ("ImportError: no cv2", True)])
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
        ("failed, skipping upload", "fails"),
        ("batch failed, skipping upload", "fails"),
    ],
)
def test_a_record_that_quotes_a_traceback_says_whether_the_program_goes_on(layout, event, start):
    record = layout.format(event, json.dumps(importing("apex", "ImportError: no apex")))

    assert judged("python a.py", 0, f"{record}\ndone").start == start


def test_an_error_with_no_message_is_quoted_without_its_frames():
    outcome = judged("python a.py", 1, importing("pika", "pika.exceptions.AMQPConnectionError"))

    assert "`docker run`: pika.exceptions.AMQPConnectionError. That fails no check" in outcome.default_warning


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
        "WARNING:root:MIDI is turned off",
        "Exception ignored in: <function close>",
    ],
)
def test_a_job_may_end_well_after_an_error_that_did_not_stop_it(before):
    assert judged("python a.py", 0, f"{before}\n{importing('a', 'OSError: closed')}").start == "ends"


@pytest.mark.parametrize("figure", ["ValueError: 1", "MeanSquaredError: 1.5e-03", "Error: 3.2%"])
def test_a_job_may_end_on_a_figure_that_is_named_as_errors_are(figure):
    assert judged("python a.py", 0, f"epoch 1\n{figure}").start == "ends"
    assert judged("start.sh", 0, importing("a", "KeyError: 1")).is_broken


def test_the_reason_leaves_out_what_was_logged_after_the_error():
    outcome = judged("start.sh", 0, importing("a", "ValueError: no") + "\nINFO:root:Wrote 3 rows")

    assert "ValueError: no. Correct CMD" in outcome.note


def test_a_library_may_warn_of_an_error_that_it_has_caught():
    uncaught = importing("rdf", "ValueError: month must be in 1..12")
    caught = uncaught.replace('"/app/a.py", line 1, in <module>', '"/lib/site-packages/rdf/term.py", line 1, in cast')

    assert judged("start.sh", 0, f"WARNING:rdf:Failed to convert\n{caught}\nLoaded").start == "ends"
    assert judged("start.sh", 0, f"WARNING:rdf:Failed to convert\n{uncaught}\nLoaded").is_broken
    assert judged("start.sh", 0, f"ERROR:rdf:Failed to convert\n{caught}\nLoaded").is_broken


@pytest.mark.parametrize(("verdict", "start"), [("OK", "ends"), ("FAILED (errors=1)", "fails")])
def test_tests_that_pass_may_log_an_error(verdict, start):
    output = f"{importing('a', 'ValueError: no')}\nok\n-----\nRan 1 test in 0.001s\n\n{verdict}"

    assert judged("start.sh", 0, output).start == start


@pytest.mark.parametrize(("output", "start"), [("", "fails"), ("Trained", "ends")])
def test_a_wrapper_with_no_command_and_no_output_starts_nothing(output, start):
    image = StoredImage("id", "digest", entrypoint=("/start.sh",))
    outcome = judge_default_command(image, NO_ENTRYPOINT._replace(runs_commands=True), exited(0, output), "")

    assert (outcome.start, outcome.is_broken) == (start, False)


def test_a_loop_that_waits_on_a_missing_program_has_not_started():
    outcome = judged("start.sh", 137, "start.sh: line 2: pg_isready: command not found\nwaiting\n" * 3, why="timeout")

    assert outcome.is_broken
    assert "pg_isready: command not found" in outcome.note


@pytest.mark.parametrize(
    "output",
    [
        "/start.sh: line 2: git: command not found\ndone",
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
        "start.sh: line 2: nvidia-smi: command not found\ndone",
        (importing("a", "ImportError: no apex") + "\nfalling back to torch\n") * 4,
        (importing("a", "ConnectionRefusedError: [Errno 111] Connection refused") + "\nretrying\n") * 4,
    ],
)
def test_a_script_may_go_on_after_a_step_that_it_does_not_need(output):
    assert not judged("start.sh", 0, output).is_broken
    assert not judged("start.sh", 137, output, why="timeout").is_broken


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
    outcome = judged("uvicorn a:b --workers 2", 137, output, why="timeout")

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

    assert "python: can't open file '/a.py\\r': [Errno 2]. Correct CMD" in judged("torchrun a.py", 1, output).note


def test_an_entrypoint_with_no_command_is_tried_only_for_the_record():
    image = StoredImage("id", "digest", entrypoint=("tini", "--"))
    trial = Trial(Exit(1, "exited", started=False, has_files=False, disk_full=False), "Nothing to run")

    assert needs_default_trial(image, NO_ENTRYPOINT, [entrypoint("pytorch", ["cpu"])])
    assert judge_default_command(image, NO_ENTRYPOINT, trial, "") == NO_ENTRYPOINT._replace(start="fails")


def test_it_is_run_only_for_the_check_that_reports_on_it():
    image = StoredImage("id", "digest", command=("train",))

    assert needs_default_trial(image, NO_ENTRYPOINT, [entrypoint("pytorch", ["cpu"])])
    assert not needs_default_trial(image, NO_ENTRYPOINT, [Check("other", "other.sh")])


def test_a_missing_program_is_a_fault_behind_the_error_that_it_causes():
    wrapper = "Traceback (most recent call last):\ntenacity.RetryError: RetryError[<Future raised FileNotFoundError>]"
    output = f"{NO_FFMPEG}\n\nThe above exception was the direct cause of the following exception:\n\n{wrapper}"

    assert judged("python a.py", 1, output).is_broken
    assert not judged("python a.py", 1, f"{NO_FFMPEG}\nno sound\n{wrapper}").is_broken
