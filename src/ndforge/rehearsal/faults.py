"""The faults of a simulated cluster: what the gate would say of each, and what mends it."""

from ndforge.control.autorepair.history import Step
from ndforge.control.autorepair.limits import MINUTE
from ndforge.control.autorepair.view import Condition
from ndforge.rehearsal.simulation import Fault
from ndforge_node.checks.outcomes import failed
from ndforge_node.findings import Action, Fact

# Each takes the longest that its detection can.
_GATE, _SLURMS_TIMEOUT, _HANG = 2 * MINUTE, 3 * MINUTE, 8 * MINUTE


def _found(check: str, device: str, words: str, action: Action, cure: Step, **facts: Fact) -> Fault:
    finding = failed(check, device, words, action, "", **facts)
    return Fault(f"{device}: {words}", _GATE, Condition.FAULTY, finding, cure)


OFF_THE_BUS = _found(
    "gpu-xid", "GPU 3", "Xid 79, off the bus", Action.REBOOT, Step.REDEPLOY, xid=79, persistent=True
)
BAD_MEMORY = _found(
    "gpu-ecc", "GPU 5", "uncorrected ECC errors", Action.RESET, Step.REBOOT, persistent=True
)
WORN_MEMORY = _found(
    "gpu-remap", "GPU 1", "no spare rows are left", Action.REPLACE, Step.REDEPLOY, persistent=True
)
LINK_DOWN = _found("ib-state", "mlx5_ib2", "the port is down", Action.REBOOT, Step.REDEPLOY)
STUBBORN = _found("gpu-count", "GPUs", "7 of 8 found", Action.REBOOT, Step.REPLACE, gpu_lost=True)
HOST_DOWN = Fault("its host goes down", _SLURMS_TIMEOUT, Condition.SILENT, cure=Step.REBOOT)
CRASH = Fault("the trainer crashes", 0)
HANG = Fault(
    "a rank hangs, and the job runner will blame it", _HANG, Condition.FAILED, cure=Step.REBOOT
)
