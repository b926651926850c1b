"""What sbatch is given for one job: its options and its script."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Callable, Collection

from dlmatrix.matrix.planning.request import Request
from dlmatrix.runners.cluster.job import JobDescription
from dlmatrix.runners.cluster.node import main_script
from dlmatrix.runners.config.settings import SlurmSettings
from dlmatrix.runners.support.errors import NoVerdict

# Open MPI, Lightning and others would take these to mean that Slurm has started their ranks for them.
HIDE_SLURM = "unset dlmatrix_none $(env | grep -Eo '^(SLURM|SLURMD|SRUN|PMI|PMIX)_[A-Z0-9_]*')"


def node_folder(job: str, shared: str) -> str:
    """A word for a step's shell. The job itself says where its folder is, as a step may have another TMPDIR."""
    return f'"$(cat {_pointer(job, shared)} 2>/dev/null)"'


def _pointer(job: str, shared: str) -> str:
    return f'{shlex.quote(shared)}/"{job}@$(uname -n)"'


def batch_script(job: JobDescription, shared: str) -> str:
    """Runs the main process once on each node. `shared` is the lease's folder, which all nodes see."""
    # Many sites' TMPDIR is shared among the nodes too.
    folder = f'"${{TMPDIR:-/tmp}}/{job.name}@$(uname -n)"'
    first_line, _, rest = main_script(folder, f"{shared}/heartbeat", job.request).partition("\n")
    main, nodes = f"{HIDE_SLURM}\necho {folder} >{_pointer(job.name, shared)}\n{rest}", job.request.nodes
    if nodes == 1:
        return f"{first_line}\n{main}"
    flags = [f"--nodes={nodes}", f"--ntasks={nodes}", f"--cpus-per-task={job.request.cores}", "--kill-on-bad-exit=1"]
    return f"{first_line}\nexec {shlex.join(['srun', *flags, '--overlap', '--mpi=none', 'sh', '-c', main])}\n"


def sbatch_options(job: JobDescription, run_id: str, gpu_type: str | None, settings: SlurmSettings) -> list[str]:
    """Ours, and then the user's. Where theirs set the memory, the GPUs or the time, ours are left out."""
    request, own = job.request, settings.sbatch_args or ()
    options = [
        *(f"--job-name={job.name}", f"--comment={run_id} {job.title}", "--no-requeue"),
        *(f"--nodes={request.nodes}", "--ntasks-per-node=1", f"--cpus-per-task={request.cores}"),
    ]
    if not user_sets(r"--mem(-per-cpu|-per-gpu)?(=|$)", settings):
        options.append(f"--mem={request.memory_mib}M")
    if not user_sets(r"--time(=|$)|-t", settings):
        minutes = math.ceil(job.seconds / 60)
        # At the deadline Slurm drops a job that is still queued, even if we are gone. Our own limit comes first.
        options += [f"--time={minutes}", f"--deadline=now+{settings.queue_timeout + minutes + 5}minutes"]
    if request.chips and request.processor == "gpu" and not user_sets(r"--gres(=|$)|--gpus|-G", settings):
        options.append("--gres=" + ":".join(filter(None, ["gpu", gpu_type, str(request.chips)])))
    # Slurm has no common name for other accelerators, so the whole node is taken.
    if request.exclusive or (request.chips and request.processor != "gpu"):
        options.append("--exclusive")
    for name, value in {"partition": settings.partition, "account": settings.account}.items():
        if value:
            options.append(f"--{name}={value}")
    return [*options, *own]


def user_sets(pattern: str, settings: SlurmSettings) -> bool:
    """Whether one of --sbatch-args begins with this."""
    return any(re.match(pattern, word) for word in settings.sbatch_args or ())


def gpu_type_for(request: Request, settings: SlurmSettings, listed: Callable[[], Collection[str]]) -> str | None:
    """What Slurm calls the GPUs that the job needs, or None for any. `listed` gives the cluster's types."""
    if request.processor != "gpu" or not request.chips:
        return None
    given, model = dict(settings.gpu_type), request.accelerator
    if named := given.get(model or "") or given.get(""):
        return named
    if not model or not (types := sorted(listed())):
        return None
    # A type such as a100_1g.5gb is a slice of a GPU.
    whole = [name for name in types if not re.search(r"\dg\.\d+gb", name)]
    if match := next((name for name in whole if model.lower() in re.split(r"[_.-]", name.lower())), None):
        return match
    raise NoVerdict(
        f"None of Slurm's GPU types ({', '.join(types)}) is named after {model}. "
        f"If one is that model, say so with --gpu-type {shlex.quote(model)}:TYPE."
    )
