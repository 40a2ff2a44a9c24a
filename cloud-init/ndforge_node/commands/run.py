"""`ndforge-node run`"""

from __future__ import annotations

import argparse
import getpass
import hashlib
import logging
import os
import signal
from collections.abc import Callable
from pathlib import Path

from ndforge_node.commands import common, transfer
from ndforge_node.errors import UsageError
from ndforge_node.host import Host, ToolError
from ndforge_node.jobs import runs, steps
from ndforge_node.jobs.keeper import OUTPUTS, Keeper, Store
from ndforge_node.jobs.launch import Launch
from ndforge_node.jobs.nodes import NodeError, Nodes
from ndforge_node.jobs.private import PrivateKeeper
from ndforge_node.jobs.progress import DEFAULT_PATIENCE_SECONDS
from ndforge_node.jobs.reports import Reporter
from ndforge_node.jobs.runner import Policy, Requeue, Runner, wait_for_a_fault
from ndforge_node.jobs.saves import RunFolder
from ndforge_node.jobs.shared import SharedKeeper
from ndforge_node.jobs.slurm_job import SlurmJob
from ndforge_node.jobs.trainers import TRAINERS
from ndforge_node.jobs.trainers.described import Described
from ndforge_node.staging import stage
from ndforge_node.storage.base import DataError
from ndforge_node.storage.blob import below
from ndforge_node.storage.local import stays_inside

log = logging.getLogger(__name__)

_PRIVATE = "private"
_SILENCE_SECONDS = 240  # Slurm gives up on a silent node after 180


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def option(flag: str, metavar: str, summary: str, variable: str = "") -> None:
        summary += f" (${variable})" if variable else ""
        parser.add_argument(flag, metavar=metavar, help=summary, default=os.environ.get(variable))

    def number(flag: str, summary: str, default: object) -> None:
        kind, summary = common.whole_number, f"{summary} (%(default)s)"
        parser.add_argument(flag, type=kind, metavar="N", default=default, help=summary)

    parser.allow_abbrev = False
    parser.epilog = (
        "In the script's arguments, {dir} is the run's folder and {resume} the save to load. "
        "With no save, the option that takes {resume} is left out."
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGUMENT...]")
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT is a module")
    parser.add_argument(
        "--trainer", choices=["auto", *TRAINERS, _PRIVATE], default="auto", help="(%(default)s)"
    )
    option("--saves", "GLOB", "another trainer's saves, below the run's folder")
    option("--mark", "GLOB", "the file that it writes last in each")
    parser.add_argument("--signal", choices=["USR1", "USR2", "TERM", "INT", "HUP"])
    parser.add_argument("--run", dest="run_name", metavar="NAME", help="the run to go on with")
    option("--dir", "DIR", "the run's folder, in place of one in $NDFORGE_SHARED")
    option("--store", "DEST", "a Blob URL or a directory for the stored copy", "STORE")
    number("--keep", "checkpoints to keep in storage", os.environ.get("KEEP") or 3)
    number("--keep-every", "never prune saves whose step is a multiple of this", None)
    number("--retries", "starts after a crash or a hang, until there is a new save", 2)
    number("--gate-wait", "seconds to look for a bad node", os.environ.get("GATE_WAIT") or 75)
    number("--warn-after", "minutes with nothing stored that are reported", 60)
    number(
        "--hang-after", "seconds with no sign of progress; 0 for never", DEFAULT_PATIENCE_SECONDS
    )
    parser.add_argument(
        "--on-hang", choices=["restart", "report"], default="restart", help="(%(default)s)"
    )
    parser.add_argument("--elastic", action="store_true", help="the trainer can reshard its saves")
    option("--image", "IMAGE", "a container image or a .sqsh file; empty for none")
    parser.add_argument("--mount", action="append", default=[], metavar="DIR", help="may repeat")
    option("--requirements", "FILE", "for pip to install in the container first")
    option("--data", "SOURCE", "a Blob URL or a directory, to copy to $DATA_DIR first", "DATA")
    parser.add_argument(
        "--data-on",
        choices=["nodes", "split", "shared"],
        default="nodes",
        help="all of it on each node's disk, a share on each, or once on the shared filesystem",
    )
    parser.add_argument("--on-node", action="store_true", help=argparse.SUPPRESS)
    transfer.add_arguments(parser)


def run(args: argparse.Namespace, host: Host) -> int:
    if args.on_node:
        signal.signal(signal.SIGTERM, transfer.exit_on_signal)
        steps.serve(host, lambda address: transfer.open_storage(address, args, host, None))
        return 0
    notices: list[int] = []
    signal.signal(signal.SIGUSR1, lambda number, _: notices.append(number))
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s ndforge: %(message)s", datefmt="%F %T", force=True
    )
    _check(args)
    reporter = Reporter(os.environ.get("SLURM_JOB_ID", ""))
    try:
        return _in_job(SlurmJob(host), args, host, reporter, lambda: bool(notices))
    except (DataError, NodeError, OSError, ToolError, UsageError) as error:
        reporter.report("error", f"error: {error}")
        return 2 if isinstance(error, UsageError) else 1 if isinstance(error, DataError) else 3


def _check(args: argparse.Namespace) -> None:
    if args.command[:1] == ["--"]:
        del args.command[0]
    if not args.command:
        raise UsageError("there is no script to run", fix="name it after the options")
    if not args.keep:
        raise UsageError("--keep is 0", fix="keep 1 or more")
    if (args.mark and not args.saves) or not stays_inside(args.saves or "*"):
        raise UsageError("--saves is no pattern below the run's folder", fix="write it as 'step-*'")


def _in_job(
    job: SlurmJob,
    args: argparse.Namespace,
    host: Host,
    reporter: Reporter,
    has_notice: Callable[[], bool],
) -> int:
    name = runs.name_of(job, args.run_name, args.store)
    job.claim(name, job.first_nodes)
    keeper = None

    def is_elastic() -> bool:
        return bool(args.elastic or (keeper and keeper.can_reshard()))

    try:
        try:
            keeper = _keeper(job, name, args, host)
            if job.nodes != job.first_nodes:
                change = f"it began on {job.first_nodes} nodes, and got {job.nodes}"
                if not is_elastic():
                    raise Requeue(f"{change}; see --elastic")
                reporter.report("nodes", f"{change}, so its global batch may differ")
            launch = _launch(job, keeper, args, host)
            policy = Policy(
                *(args.signal, args.retries, args.gate_wait, args.keep_every, args.warn_after),
                hang_seconds=args.hang_after,
                restarts_hung=args.on_hang == "restart",
                expects_saves=args.trainer not in ("auto", _PRIVATE) or bool(args.saves),
            )
            return Runner(job, keeper, launch, policy, reporter, has_notice).run()
        except NodeError as error:
            if wait_for_a_fault(job, _SILENCE_SECONDS):
                raise Requeue(str(error)) from None
            raise
    except Requeue as reason:
        log.info("requeueing: %s", reason)
        job.requeue(None if is_elastic() else job.first_nodes)
        return 0


def _keeper(job: SlurmJob, name: str, args: argparse.Namespace, host: Host) -> Keeper:
    is_private = args.trainer == _PRIVATE and not args.saves
    trainer = TRAINERS.get("latest" if is_private else args.trainer)
    if is_private:
        path = _own("NDFORGE_SCRATCH") / f"job-{job.id}" / "checkpoints"
    else:
        path = Path(args.dir).resolve() if args.dir else _own("NDFORGE_SHARED") / "runs" / name
    folder = RunFolder(path, Described(args.saves, args.mark) if args.saves else trainer)
    address = args.store or below(
        _variable("NDFORGE_CHECKPOINT_URL"), f"{getpass.getuser()}/{name}"
    )
    saves = Store(address, transfer.open_storage(address, args, host, path))
    if "://" not in address:
        Path(address).mkdir(parents=True, exist_ok=True)
    outputs = below(address, OUTPUTS)
    if not (args.run_name or args.store):
        runs.refuse_another_command(saves.storage, path, name, args.command)
    log.info("run %s on %d node(s), in %s", name, job.nodes, path)
    return (PrivateKeeper if is_private else SharedKeeper)(
        folder,
        Nodes(job.nodes, _variable("SLURMD_NODENAME")),
        saves,
        Store(outputs, transfer.open_storage(outputs, args, host, path)),
        job.start,
        args.keep,
        # Older releases of torchtitan skip their initial weights if the folder exists.
        makes_folder=args.trainer != "dcp" and "torchtitan" not in " ".join(args.command),
    )


def _launch(job: SlurmJob, keeper: Keeper, args: argparse.Namespace, host: Host) -> Launch:
    image, scratch = args.image or "", _own("NDFORGE_SCRATCH")
    if image and not image.startswith(("/", "./", "../")):
        image = str(scratch / "images" / runs.digest(args.image) / f"{job.id}.sqsh")
        keeper.nodes.call("keep_image", image=args.image, file=image)
    mounts = [os.environ.get("NDFORGE_SHARED"), *args.mount]
    if isinstance(keeper, SharedKeeper):
        mounts.append(str(keeper.folder.path.parent))
    # The same name as in earlier releases, so that their caches are found.
    source = f"{(args.data or '').partition('?')[0]}\n".encode()
    root = _own("NDFORGE_SHARED") if args.data_on == "shared" else scratch
    cache = root / f"data-{hashlib.md5(source).hexdigest()[:8]}"
    data_dir = os.environ.setdefault("DATA_DIR", str(cache))
    if args.data and args.data_on == "shared":
        stage(transfer.open_storage(args.data, args, host, Path(data_dir)), Path(data_dir))
    elif args.data:
        keeper.nodes.call("stage", source=args.data, folder=data_dir, split=args.data_on == "split")
    command = ["-m"] * args.module + args.command
    return Launch(command, image, list(filter(None, mounts)), args.requirements)


def _own(variable: str) -> Path:
    return Path(_variable(variable), getpass.getuser())


def _variable(name: str) -> str:
    if value := os.environ.get(name):
        return value
    fix = "log in again after `ndforge node sync`"
    if name == "NDFORGE_SHARED":
        fix += "; with no shared filesystem, pass --dir or --trainer private"
    raise UsageError(f"{name} is not set", fix=fix)
