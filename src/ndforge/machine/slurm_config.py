"""The controller's configuration. Nodes fetch it from there, and bring their own records."""

from collections.abc import Iterator, Mapping

from ndforge.catalogue import Size
from ndforge.naming import Names
from ndforge.spec import SiteSpec
from ndforge_node.setup.slurm_conf import APPLIED_FILE, FOLDER, SlurmConfig, render
from ndforge_node.site import CONTROLLER_DISK, CONTROLLER_PORT, PLUGINS_DIR

HEALTH_CHECK = "/opt/ndforge/slurm/check"
PROLOG = "/opt/ndforge/slurm/prolog"
EPILOG = "/opt/ndforge/slurm/epilog"

# Under what a node reports, less the system's share, on every size in the catalogue.
_DEFAULT_MEMORY_PERCENT = 85
_FIRST_AMD_RENDER_DEVICE = 128
_RENDER_DEVICES_PER_AMD_GPU = 8

_CGROUP = "ConstrainCores=yes\nConstrainDevices=yes\nConstrainRAMSpace=yes\n"
# The cluster depends on our entries in these lists, so the user's are added to them.
_LISTS = ("grestypes", "prologflags", "schedulerparameters", "slurmctldparameters")


def of(spec: SiteSpec, names: Names, controller: str) -> SlurmConfig:
    """Nothing here depends on the number of nodes, so growing needs no change on the head."""
    size, settings = spec.hardware, _settings(spec, names, controller).splitlines()
    # Without it Slurm sets both CUDA's and ROCm's variables, which some trainers refuse.
    vendor = f"Flags={size.gpu_vendor}_gpu_env"
    files = {
        "cgroup.conf": _CGROUP,
        "gres.conf": f"Name=gpu Type={size.gpu.lower()} File={_gpu_devices(size)} {vendor}\n",
        # A machine lists a plugin there only once it works.
        "plugstack.conf": f"include {PLUGINS_DIR}/*.conf\n",
    }
    return SlurmConfig(settings, list(_chosen(spec.slurm_conf, settings)), files)


def first_files(config: SlurmConfig) -> dict[str, str]:
    """What the first boot writes, by path. A sync merges with these, as people edit them."""
    files = {str(FOLDER / name): text for name, text in render(config, {}, config).items()}
    return files | {str(APPLIED_FILE): config.to_json()}


def _chosen(slurm_conf: Mapping[str, str], settings: list[str]) -> Iterator[str]:
    ours = {name.lower(): value for name, _, value in (line.partition("=") for line in settings)}
    for name, text in slurm_conf.items():
        if name.lower() in _LISTS:
            entries = [*ours[name.lower()].split(","), *text.replace("\n", ",").split(",")]
            text = ",".join(dict.fromkeys(filter(None, map(str.strip, entries))))
        yield from (f"{name}={value}" for value in text.split("\n"))


def _settings(spec: SiteSpec, names: Names, controller: str) -> str:
    size = spec.hardware
    memory_per_cpu = size.memory_gib * 1024 * _DEFAULT_MEMORY_PERCENT // 100 // size.vcpus
    # A node runs one IMEX daemon, with the peers of one job.
    sharing = "EXCLUSIVE" if size.rack_nodes else "NO"
    epilog = f"Epilog={EPILOG}\n" if size.rack_nodes else ""
    # Newer releases hold a job that was turned away five times, however long it has run.
    requeues = "MaxBatchRequeue=100\n" if spec.slurm_version >= "23.02" else ""
    # Slurm would hold a requeued job for two minutes. Older releases wait out its credentials.
    hold = ",requeue_delay=5" if spec.slurm_version >= "25.11" else "\nAuthInfo=cred_expire=10"
    return f"""\
ClusterName={names.cluster}
SlurmctldHost={names.head}({controller})
SlurmctldPort={CONTROLLER_PORT}
SlurmctldPidFile=/run/slurmctld/slurmctld.pid
SlurmUser=slurm
AuthType=auth/munge
StateSaveLocation={CONTROLLER_DISK}/state
SlurmdSpoolDir=/var/spool/slurmd
MailProg=/bin/true

# Nodes register themselves, and are reached directly by address.
SlurmctldParameters=enable_configless
MaxNodeCount=2048
TreeWidth=65533
ReturnToService=2
SlurmdTimeout=180

SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU={memory_per_cpu}
DefCpuPerGPU={size.vcpus // size.gpus}
GresTypes=gpu
ProctrackType=proctrack/cgroup
TaskPlugin=task/affinity,task/cgroup
MpiDefault=none
# Jobs would inherit the submitter's limit, and RDMA must pin memory.
PropagateResourceLimitsExcept=MEMLOCK
# Freeing a terabyte of pinned memory can take longer than the default minute.
UnkillableStepTimeout=180

# The gate. A job that the prolog turns away goes back to the queue.
HealthCheckProgram={HEALTH_CHECK}
HealthCheckInterval=60
Prolog={PROLOG}
{epilog}PrologFlags=Alloc,Contain
BatchStartTimeout=400
SchedulerParameters=nohold_on_prolog_fail,sched_interval=3{hold}
{requeues}
PartitionName=gpu Nodes=ALL Default=YES MaxTime=INFINITE OverSubscribe={sharing} State=UP
"""


def _gpu_devices(size: Size) -> str:
    if size.gpu_vendor == "amd":
        step = _RENDER_DEVICES_PER_AMD_GPU
        numbers = (_FIRST_AMD_RENDER_DEVICE + step * gpu for gpu in range(size.gpus))
        return f"/dev/dri/renderD[{','.join(map(str, numbers))}]"
    return f"/dev/nvidia[0-{size.gpus - 1}]" if size.gpus > 1 else "/dev/nvidia0"
