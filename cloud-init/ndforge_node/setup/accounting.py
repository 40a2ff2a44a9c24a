"""MariaDB and slurmdbd on the head. The controller is told of them only once they work."""

from __future__ import annotations

import re

from ndforge_node.errors import UsageError
from ndforge_node.monitoring import associations
from ndforge_node.setup import packages, services, slurm_conf
from ndforge_node.setup.machine import Machine, StepError
from ndforge_node.site import CONTROLLER_DISK, Accounting

DAEMONS = ("database", "slurmdbd")

_DATA = f"{CONTROLLER_DISK}/database"
_SOCKET = "/run/ndforge-database/socket"
_SLURMDBD = "/usr/sbin/slurmdbd"
_CONFIG_FILE = "/etc/slurm/slurmdbd.conf"
_HEADING = "# ndforge overwrites this file."
_CONFIG = f"""\
{_HEADING}
AuthType=auth/munge
DbdHost=localhost
SlurmUser=slurm
PidFile=/run/ndforge-slurmdbd/pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=slurm
PurgeStepAfter=1month
PurgeJobAfter=24months
PurgeEventAfter=24months
PurgeResvAfter=1month
"""
# It has no port, and knows slurmdbd by its account. So there is no password to keep.
_SERVER = (
    f"/usr/sbin/mariadbd --no-defaults --datadir={_DATA} --socket={_SOCKET} --skip-networking "
    "--innodb-buffer-pool-size=1G --innodb-lock-wait-timeout=900"
)
_GRANT = (
    "CREATE USER IF NOT EXISTS slurm@localhost IDENTIFIED VIA unix_socket; "
    "GRANT ALL ON slurm_acct_db.* TO slurm@localhost"
)
_PORT = 6819


def start(machine: Machine) -> None:
    wanted = machine.site.accounting
    if wanted is None:
        if machine.host.exists(str(slurm_conf.ACCOUNTING_FILE)):
            _tell_the_controller(machine, [])
            services.if_set_up(machine, "stop", *reversed(DAEMONS))
        return
    by_hand = machine.host.read(f"{slurm_conf.FOLDER}/slurm.conf") or ""
    is_theirs = not (machine.host.read(_CONFIG_FILE) or _HEADING).startswith(_HEADING)
    if is_theirs or re.search(r"(?im)^\s*AccountingStorageType", by_hand):
        raise StepError("accounting was set up by hand, and is left so: set `accounting: false`")
    _start_database(machine)
    _start_slurmdbd(machine)
    stores = _settings(machine, wanted)
    # The controller must enter itself. Since 24.11 it refuses a record that has another id.
    if not machine.host.read(str(slurm_conf.ACCOUNTING_FILE)):
        _tell_the_controller(machine, stores)
    services.await_unit(
        machine, "slurmctld", lambda: machine.ask("sacctmgr", "-n", "list", "cluster")
    )
    associations.reconcile(machine.host, wanted)
    has_limits = any(team.max_gpus is not None for team in wanted.teams)
    _tell_the_controller(machine, stores + ["AccountingStorageEnforce=limits"] * has_limits)


def _settings(machine: Machine, wanted: Accounting) -> list[str]:
    # With no weights, jobs start in the order in which they came.
    weights = ["PriorityWeightFairshare=10000", "PriorityWeightAge=1000"] if wanted.teams else []
    return [
        "AccountingStorageType=accounting_storage/slurmdbd",
        f"AccountingStorageHost={machine.slurm.controller}",
        "AccountingStorageTRES=gres/gpu",
        "AccountingStoreFlags=job_comment",
        "PriorityType=priority/multifactor",
        *weights,
    ]


def _tell_the_controller(machine: Machine, lines: list[str]) -> None:
    file = str(slurm_conf.ACCOUNTING_FILE)
    before = machine.host.read(file) or ""
    try:
        if machine.host.save(file, "".join(f"{line}\n" for line in lines)):
            slurm_conf.apply(machine.host)
    except UsageError as error:
        machine.host.save(file, before)
        raise StepError(str(error).partition("\n")[0]) from None


def _start_database(machine: Machine) -> None:
    services.install(machine, {"mariadb-server": "mariadb"})
    if not machine.host.exists(_DATA):  # it appears whole, or not at all
        draft = f"{_DATA}.draft"
        machine.run("rm", "-rf", draft)
        options = ("--no-defaults", "--user=mysql", "--skip-test-db", "--skip-name-resolve")
        machine.run("mariadb-install-db", *options, f"--datadir={draft}")
        machine.run("mv", draft, _DATA)
    machine.run("chown", "-R", "mysql:", _DATA)  # a rebuilt head may give it another id
    services.run(machine, "database", "mysql", _SERVER, more="RuntimeDirectory=ndforge-database\n")
    client = ("mariadb", "--no-defaults", f"--socket={_SOCKET}", "--execute")
    services.await_unit(
        machine, "ndforge-database", lambda: machine.ask(*client, f"{_GRANT}; SELECT 1")
    )


def _start_slurmdbd(machine: Machine) -> None:
    if not machine.host.exists(_SLURMDBD):
        machine.run("systemctl", "mask", "slurmdbd.service")
        packages.install(machine, f"slurm-smd-slurmdbd={machine.slurm.version}-*")
    changed = machine.host.save(_CONFIG_FILE, _CONFIG, 0o600)
    machine.run("chown", "slurm:", _CONFIG_FILE)
    more = f"RuntimeDirectory=ndforge-slurmdbd\nEnvironment=MYSQL_UNIX_PORT={_SOCKET}\n"
    services.run(machine, "slurmdbd", "slurm", f"{_SLURMDBD} -D", more=more, anew=changed)
    services.await_port(machine, "slurmdbd", _PORT)
