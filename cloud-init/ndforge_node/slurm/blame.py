"""Keep a node that a job has blamed for a hang from other jobs, until it has been tested."""

from __future__ import annotations

import contextlib
import logging
import threading

from ndforge_node.host import Host, ToolError
from ndforge_node.notify import Notifier
from ndforge_node.settings import Expected
from ndforge_node.site import DAEMON_OPTIONS_FILE
from ndforge_node.slurm.admission import Admission
from ndforge_node.slurm.client import BLAMED, BOOTING, FAILED_TEST, HOLD_PREFIX, Client

log = logging.getLogger(__name__)

# nccl-tests is linked against this MPI. An image without the module must have its own on PATH.
LOAD_MPI = "{ . /etc/profile.d/modules.sh && module load mpi/hpcx; } >/dev/null 2>&1"
# Where Azure's HPC images have the program, and the libraries that it needs.
ALL_REDUCE = {
    "nvidia": ("/opt/nccl-tests/build/all_reduce_perf", "/usr/local/nccl-rdma-sharp-plugins/lib"),
    "amd": ("/opt/rccl-tests/all_reduce_perf", "/opt/rccl/lib"),
}
_TEST_SECONDS = 300
_POLL_SECONDS = 3


class Blame:
    """The hold in Slurm is all the state there is, so it outlasts a restart."""

    def __init__(self, host: Host, slurm: Client, admission: Admission, notifier: Notifier) -> None:
        self._host, self._slurm, self._admission = host, slurm, admission
        self._notifier = notifier
        self._may_be_held = threading.Event()

    def accept(self, user: str) -> None:
        """Any user can ask, so only one with a job here is heard."""
        try:
            node = self._slurm.nodes().get(self._slurm.name)
            if node and not node.is_drained and user in [job.user for job in self._slurm.jobs()]:
                self._drain(HOLD_PREFIX + BLAMED)
                self._may_be_held.set()
        except ToolError as error:
            log.warning("the node could not be held: %s", error)

    def test_when_held(self, expected: Expected) -> None:
        while True:
            self._may_be_held.clear()
            try:
                # Early in a boot, Slurm is not set up yet.
                is_done = self._host.exists(DAEMON_OPTIONS_FILE) and self.step(expected)
            except ToolError:
                self._may_be_held.wait(10 * _POLL_SECONDS)
            else:
                self._may_be_held.wait(None if is_done else _POLL_SECONDS)

    def step(self, expected: Expected) -> bool:
        """False while a job is still on the held node."""
        if not self._is_held():
            return True
        if self._slurm.jobs():
            return False
        problem = self._all_reduce(expected)
        with contextlib.suppress(ToolError):  # the stored verdict is at most minutes old
            self._host.run("systemctl", "start", "ndforge-gate.service", timeout=_TEST_SECONDS)
        if not self._is_held():  # an operator has taken it over meanwhile
            return True
        if problem:
            self._drain(HOLD_PREFIX + FAILED_TEST)
            self._notifier.send("test-failed", f"it was {BLAMED}, and failed its test: {problem}")
        else:
            self._drain(BOOTING)
            self._admission.apply()
        return True

    def _all_reduce(self, expected: Expected) -> str:
        """Without NVLink and shared memory, each GPU's data goes through its own adapter."""
        program, libraries = ALL_REDUCE[expected.gpu_vendor]
        if not self._host.exists(program):
            log.warning("there is no %s, so the gate alone decides", program)
            return ""
        script = f"""\
{LOAD_MPI}
export LD_LIBRARY_PATH={libraries}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}
export NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 OMPI_MCA_coll_hcoll_enable=0
exec mpirun --allow-run-as-root --oversubscribe --bind-to none -np {expected.gpus or 1} \\
  {program} -b 1G -e 1G -g 1 -c 1
"""
        try:
            self._host.run("bash", "-c", script, timeout=_TEST_SECONDS)
        except ToolError as error:
            return str(error)
        return ""

    def _is_held(self) -> bool:
        node = self._slurm.nodes().get(self._slurm.name)
        return bool(node and node.hold == BLAMED)

    def _drain(self, reason: str) -> None:
        self._slurm.update("State=DRAIN", f"Reason={reason}")
        log.info("drained: %s", reason)
