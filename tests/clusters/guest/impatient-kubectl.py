#!/usr/bin/python3
"""kubectl behind a load balancer that closes a stream once it has been silent for a while, and notes that in `cuts`."""

import os
import select
import subprocess
import sys
from pathlib import Path

IDLE_SECONDS = 12
here = Path(__file__).parent
command = [str(here / "real-kubectl"), *sys.argv[1:]]
if "exec" not in command:
    os.execv(command[0], command)

kubectl = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
destinations = {kubectl.stdout.fileno(): sys.stdout.buffer, kubectl.stderr.fileno(): sys.stderr.buffer}
while destinations:
    ready, _, _ = select.select(list(destinations), [], [], IDLE_SECONDS)
    if not ready:
        kubectl.kill()
        with (here / "cuts").open("a") as cuts:
            print(sys.argv[1:], file=cuts)
        sys.exit(0)  # as kubectl does
    for source in ready:
        if data := os.read(source, 2**16):
            destinations[source].write(data)
            destinations[source].flush()
        else:
            del destinations[source]
sys.exit(kubectl.wait())
