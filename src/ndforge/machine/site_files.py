"""The files that `ndforge-node setup` works from, and those of Slurm and enroot."""

from dataclasses import replace
from urllib.parse import urlsplit

from ndforge.catalogue import Size
from ndforge.errors import InputError
from ndforge.machine import slurm_config
from ndforge.naming import Names
from ndforge.spec import SiteSpec
from ndforge_node.setup.slurm_conf import SlurmConfig
from ndforge_node.site import (
    DAEMON_OPTIONS_FILE,
    SITE_FILE,
    SLURM_CONFIG_FILE,
    Accounting,
    Monitoring,
)

_UNITS = "/etc/systemd/system"
# The empty condition drops the package's own, as some wait for a slurm.conf that no node has.
_DAEMON = f"""\
[Unit]
ConditionPathExists=
ConditionPathExists={DAEMON_OPTIONS_FILE}
StartLimitIntervalSec=0

[Service]
EnvironmentFile={DAEMON_OPTIONS_FILE}
LimitMEMLOCK=infinity
Restart=on-failure
RestartSec=10s
"""
# For `srun --mpi=pmix` into containers.
_PMIX = """\
Environment=PMIX_MCA_ptl=^usock PMIX_MCA_psec=none PMIX_MCA_gds=hash
Environment=PMIX_SYSTEM_TMPDIR=/var/empty HWLOC_COMPONENTS=-opencl
"""
_AFTER_THE_GATE = "[Service]\nExecStartPost=-/usr/local/bin/ndforge-node slurm admit\n"
# Slurm gives its scripts no PATH, and logs only their exit status.
_SLURM_SCRIPT = """\
#!/bin/sh
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
exec systemd-cat --identifier ndforge-slurm ndforge-node slurm {action}
"""
# It runs for every SSH session, so on a healthy machine it starts no Python.
_LOGIN_NOTE = """\
#!/bin/sh
read -r boot </proc/sys/kernel/random/boot_id
[ "$(grep -sc -e "$boot" -e '^  "status": "pass"' /var/lib/ndforge/setup.json)" = 2 ] && exit
ndforge-node setup --last | grep -v ^PASS
exit 0
"""
# Runs before enroot's own hooks. Byte 18 of an ELF file is its processor: 62 for x86-64.
_X86_IMAGE_HOOK = """\
#!/bin/sh
for program in bin/dash bin/bash bin/busybox; do
  if [ "$(od -An -tu1 -j18 -N1 "$ENROOT_ROOTFS/$program" 2>/dev/null | xargs)" = 62 ]; then
    echo "ndforge: this image is built for x86-64, and this node's Grace CPU is Arm64." >&2
    echo "Use an arm64 or multi-architecture tag; NVIDIA's pytorch images have both." >&2
    exit 1
  fi
done
"""


def of(
    spec: SiteSpec,
    names: Names,
    controller: str,
    home_share: str | None,
    lustre: str,
    *,
    for_head: bool,
    repair_key: str = "",
) -> dict[str, str]:
    """By path. A file that starts with #! is made executable."""
    site = spec.site(controller, home_share, lustre, for_head=for_head)
    if site is None:
        return {}
    size, scratch_path = spec.hardware, spec.scratch_path
    site = replace(site, repair_key=repair_key)
    if spec.runs_slurm and spec.monitoring:
        site = replace(
            site, monitoring=_for_head(spec, names) if for_head else Monitoring(names.cluster)
        )
    if for_head and spec.has_accounting:
        site = replace(site, accounting=Accounting(spec.all_teams))
    files = {str(SITE_FILE): site.to_json(), "/etc/update-motd.d/99-ndforge": _LOGIN_NOTE}
    if site.slurm is None:
        return files
    if site.slurm.gres is None:
        return files | _controller(slurm_config.of(spec, names, controller))
    return files | _node(size) | (_enroot(size, scratch_path) if site.slurm.containers else {})


def heads_secrets(spec: SiteSpec) -> dict[str, str | None]:
    """Those of `Monitoring`'s fields that the config keeps encrypted."""
    fields = {
        "notifyCommand": ("notify_command", spec.notify_command),
        "metricsRemoteWrite": ("remote_write", spec.metrics_remote_write),
    }
    return dict(fields[key] for key in sorted(spec.secret_keys & fields.keys()))


def _for_head(spec: SiteSpec, names: Names) -> Monitoring:
    price = spec.usd_per_node_hour or spec.hardware.usd_per_hour
    hooks = spec.notify_command, spec.metrics_remote_write
    whole = Monitoring(names.cluster, price, spec.spot, spec.alert_rules or "", *hooks)
    public = replace(whole, **dict.fromkeys(heads_secrets(spec)))  # type: ignore[arg-type]
    if "@" in urlsplit(public.remote_write or "").netloc:
        raise InputError(
            "ndforge:metricsRemoteWrite holds a login, which every user of the head could read",
            fix="set it with `pulumi config set --secret ndforge:metricsRemoteWrite`",
        )
    return public


def _controller(config: SlurmConfig) -> dict[str, str]:
    return {
        str(SLURM_CONFIG_FILE): config.to_json(),
        f"{_UNITS}/slurmctld.service.d/ndforge.conf": f"{_DAEMON}RuntimeDirectory=slurmctld\n",
    }


def _node(size: Size) -> dict[str, str]:
    scripts = {slurm_config.HEALTH_CHECK: "check", slurm_config.PROLOG: "prolog"}
    if size.rack_nodes:
        scripts[slurm_config.EPILOG] = "epilog"
    return {
        **{path: _SLURM_SCRIPT.format(action=action) for path, action in scripts.items()},
        f"{_UNITS}/slurmd.service.d/ndforge.conf": _DAEMON + _PMIX,
        f"{_UNITS}/ndforge-gate.service.d/slurm.conf": _AFTER_THE_GATE,
    }


def _enroot(size: Size, scratch_path: str) -> dict[str, str]:
    root = f"{scratch_path}/enroot"
    settings = [
        *(f"ENROOT_{part.upper()}_PATH {root}/{part}/$(id -u)" for part in ("cache", "data")),
        f"ENROOT_RUNTIME_PATH {root}/runtime/$(id -u)",
        f"ENROOT_TEMP_PATH {root}/tmp",
        "ENROOT_MOUNT_HOME y",
        "ENROOT_ROOTFS_WRITABLE y",
        "ENROOT_TRANSFER_RETRIES 5",
    ]
    # /opt/microsoft holds NCCL's topology file. The variable that names it comes with the job.
    shared = [scratch_path, *(["/opt/microsoft"] if size.topology_file else [])]
    mounts = (f"{path} {path} none x-create=dir,rbind,nofail\n" for path in shared)
    files = {
        "/etc/enroot/enroot.conf.d/ndforge.conf": "".join(f"{line}\n" for line in settings),
        "/etc/enroot/mounts.d/50-ndforge.fstab": "".join(mounts),
    }
    if size.rdma:
        files["/etc/enroot/environ.d/50-ndforge.env"] = "MELLANOX_VISIBLE_DEVICES=all\n"
    if size.architecture != "x64":
        files["/etc/enroot/hooks.d/00-ndforge-x86.sh"] = _X86_IMAGE_HOOK
    return files
