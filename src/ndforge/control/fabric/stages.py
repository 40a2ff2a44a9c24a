"""The all-reduce that is run, and how Azure's HPC images want it run."""

import shlex
from collections.abc import Mapping
from enum import StrEnum

from ndforge.catalogue import Size
from ndforge_node.slurm.blame import ALL_REDUCE, LOAD_MPI

Group = tuple[str, ...]  # the names of the nodes in one run

_SURROUNDINGS = {
    # Only this level shows a fallback to TCP.
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,ENV",
    # MPI only introduces the ranks. It stays on Ethernet, so that a broken fabric shows in NCCL.
    "UCX_TLS": "tcp",
    "UCX_NET_DEVICES": "eth0",
    "OMPI_MCA_btl_tcp_if_include": "eth0",
    "OMPI_MCA_coll_hcoll_enable": "0",
}
_GB_FOR_16_GIB_MESSAGES = 80


class Stage(StrEnum):
    ALONE = "alone"
    PAIRS = "pairs"
    RACKS = "racks"
    TOGETHER = "together"

    @property
    def label(self) -> str:
        labels = {"alone": "each node alone", "racks": "each rack", "together": "all together"}
        return labels.get(self, self.value)


def script(size: Size, stage: Stage) -> str:
    """The script that each rank runs. The cluster's NCCL settings apply, as they do to jobs."""
    program, libraries = ALL_REDUCE[size.gpu_vendor]
    return f"""\
{LOAD_MPI}
set -a; . /etc/ndforge/environment; set +a
unset NCCL_ALGO NCCL_DEBUG_FILE
export {_assignments({**_SURROUNDINGS, **_variables(size, stage)})}
export LD_LIBRARY_PATH={libraries}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}
exec {program} {_arguments(size)}
"""


def settings(size: Size) -> str:
    """The settings that bear on the figures. They are part of a baseline's key."""
    return f"all_reduce_perf {_arguments(size)}; {_assignments(_variables(size, Stage.PAIRS))}"


def _arguments(size: Size) -> str:
    """The largest message is the one that Azure's health checks set the size's floor for."""
    span = "-b 1K -e 16G" if size.gpu_memory_gb >= _GB_FOR_16_GIB_MESSAGES else "-b 2K -e 8G"
    return f"{span} -f 4 -g 1 -c 1 -w 5 -n 20"


def _variables(size: Size, stage: Stage) -> dict[str, str]:
    # A tree of two nodes can outrun the wire, and so hide a slow port.
    variables = {} if stage is Stage.ALONE else {"NCCL_ALGO": "Ring"}
    if size.rack_nodes:
        # Within a rack NVLink would carry everything, and InfiniBand would go untested.
        variables["NCCL_MNNVL_ENABLE"] = "1" if stage is Stage.RACKS else "0"
    return variables


def _assignments(variables: Mapping[str, str]) -> str:
    return shlex.join(f"{name}={value}" for name, value in variables.items())
