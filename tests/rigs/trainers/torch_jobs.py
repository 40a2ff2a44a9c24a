"""How the rigs' machines run real PyTorch."""

import re

from rigs.cluster.rig import USER
from support.outside import ROOT, missing_rig

PYTHON = f"PYTHONPATH=/opt/tools PYTHONPYCACHEPREFIX=/home/{USER}/.pyc OMP_NUM_THREADS=1"
TORCHRUN = '#!/bin/sh\nexec python3 -m torch.distributed.run "$@"\n'
FSDP2 = "fsdp2.py --out {dir} --load {resume}"
OFF_THE_BUS = "NVRM: Xid (PCI:0001:00:00): 79, pid=0, GPU has fallen off the bus.\n"


def packages():
    if not (ROOT / ".venv/trainers/.ready").exists():
        missing_rig("the trainers are not installed: run `make test-trainers`")
    return ROOT / ".venv/trainers"


def train(lab, run, command, nodes=2):
    options = f"--nodes {nodes} --job-name {run}"
    return lab.train(command, f"{PYTHON} HF_HUB_OFFLINE=1 GATE_WAIT=1", options, ranks=1)


def steps(output):
    return list(map(int, re.findall(r"running step (\d+)\.", output)))
