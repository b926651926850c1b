"""Small images that are made to order: most are busybox, with a seeded entrypoint, command, user and variables."""

import random
from dataclasses import dataclass

from tests.lab import images

WATCHED = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "PYTHONUNBUFFERED", "TMPDIR", "MAX_JOBS", "ACTIVE", "HOME", "PATH")
WANTS_A_MOUNT = 3  # the exit code of a default command that is sound, and lacks a file in its VOLUME
TWO_FRAMEWORKS = [("toy", "1.0.0"), ("other", "2.0.0")]
LOOK = f"""#!/bin/sh
echo "seen user=$(id -u):$(id -G)"
env | grep -E '^({"|".join(WATCHED)})=' | sed 's/^/seen /'
"""
# As sudo does, this stays behind as root, and has its own words and exit code for a program that is missing.
SUDO = """#!/bin/sh
command -v "$1" >/dev/null || { echo "sudo: $1: command not found"; exit 1; }
su app -c 'exec "$0" "$@"' -- "$@"
exit $?
"""
FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\napp:x:1000:100::/tmp:/bin/sh\n",
    "etc/group": "root:x:0:\nusers:x:100:\nvideo:x:44:app\n",
    "bin/look": LOOK,
    "bin/sudo": SUDO,
    "bin/serve": f"#!/bin/sh\ncat /models/weights || exit {WANTS_A_MOUNT}",
    "bin/for-bash": "#!/bin/bash\ntrue",
    "bin/from-windows": "#!/bin/sh\r\ntrue\r\n",
    "bin/no-mode": "true",
}
BEGINNINGS = [
    "",
    "export ACTIVE='yes, it is' PATH=/opt/env/bin:$PATH",
    "export OMP_NUM_THREADS=${OMP_NUM_THREADS:-7}",
    "echo 'Welcome. No such file is needed.'",
]
AS_ROOT = '[ "$(id -u)" = 0 ] || exec "$@"\n'
ENDINGS = {
    "exec": 'exec "$@"',
    "child": '"$@"\nexit $?',
    "sudo": AS_ROOT + 'exec sudo "$@"',
    "gosu": AS_ROOT + """exec su app -c 'exec "$0" "$@"' -- "$@" """,
    "held": 'said=$("$@" 2>&1); code=$?; echo "$said"; exit $code',
    "held sudo": AS_ROOT + 'said=$(sudo "$@" 2>&1); code=$?; echo "$said"; exit $code',
}
COMMANDS = [
    *([], ["sh"], ["look"], ["/bin/sh", "-c", "look"], ["serve"], ["sh", "/bin/serve"]),
    *(["start-notebook.py"], ["/opt/absent", "--port", "80"], ["/bin/sh", "-c", "absent --flag"]),
    *(["sh", "absent.sh"], ["for-bash"], ["/bin/from-windows"], ["/bin/no-mode"]),
]
USERS = ["", "", "root", "app", "1000", "4321:44"]
VARIABLES = {
    "OMP_NUM_THREADS": ["1", "64", ""],
    "MKL_NUM_THREADS": ["64"],
    "PYTHONUNBUFFERED": ["0", ""],
    "TMPDIR": ["/dev/shm"],
    "MAX_JOBS": ["3"],
    "ACTIVE": ["it's $(not) `run`"],
}


@dataclass(frozen=True)
class Recipe:
    ending: str | None  # of its entrypoint, if it has one
    beginning: str
    command: list[str]
    user: str
    variables: list[str]

    @classmethod
    def from_seed(cls, seed):
        rng = random.Random(seed)
        variables = [f"{name}={rng.choice(values)}" for name, values in VARIABLES.items() if rng.random() < 0.4]
        ending = rng.choice([None, *ENDINGS])
        return cls(ending, rng.choice(BEGINNINGS), rng.choice(COMMANDS), rng.choice(USERS), variables)

    @property
    def holds_output(self):
        return self.ending == "held" or (self.ending == "held sudo" and self.user in ("", "root"))

    def build(self, folder):
        files, settings = dict(FILES), {"Cmd": self.command, "User": self.user, "Env": ["PATH=/bin", *self.variables]}
        settings["Volumes"] = {"/models": {}}
        if self.ending:
            files["entry"] = f"#!/bin/sh\n{self.beginning}\n[ $# -gt 0 ] || set -- sh\n{ENDINGS[self.ending]}\n"
            settings["Entrypoint"] = ["/entry"]
        return images.busybox().with_files(folder, files, **settings)


def with_two_frameworks(folder):
    """An image with a Python, and in that the packages of `TWO_FRAMEWORKS`."""
    files = {}
    for name, version in TWO_FRAMEWORKS:
        files[f"site/{name}-{version}.dist-info/METADATA"] = f"Name: {name}\nVersion: {version}\n"
    return images.contract().with_files(folder, files, Env=[f"PATH={images.PATH}", "PYTHONPATH=/site"])
