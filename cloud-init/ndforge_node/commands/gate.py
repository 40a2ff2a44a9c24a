"""`ndforge-node gate`"""

from __future__ import annotations

import argparse
import logging
from collections.abc import Sequence
from dataclasses import fields, replace

from ndforge_node import events, gate, memory, verdict
from ndforge_node.checks.base import Memory
from ndforge_node.commands import common
from ndforge_node.findings import Finding, Status, worst
from ndforge_node.host import Host
from ndforge_node.imds import Imds, ImdsError
from ndforge_node.notify import Notifier
from ndforge_node.rules import Rules
from ndforge_node.settings import GPU_VENDORS, Expected, Settings

log = logging.getLogger(__name__)


def add_expectations(parser: argparse.ArgumentParser) -> None:
    common.add_settings(parser)
    common.add_state_dir(parser)
    parser.add_argument("--gpu-vendor", choices=GPU_VENDORS, help="(nvidia)")
    common.add_number(parser, "--gpus", "GPUs expected")
    common.add_number(parser, "--nvlinks", "NVLinks expected on each GPU")
    parser.add_argument(
        "--rack-scale", action="store_const", const=True, help="GB200's clique rules"
    )
    common.add_number(parser, "--ib-ports", "InfiniBand ports expected")
    parser.add_argument(
        "--ib-rate", dest="ib_rate_gbps", type=common.whole_number, metavar="N", help="lowest Gb/s"
    )
    parser.add_argument("--topology-file", metavar="FILE", help="NCCL's, to compare the bus with")
    parser.add_argument("--scratch-path", metavar="DIR", help="must be mounted")
    common.add_number(parser, "--timeout", "seconds before a tool counts as hung")
    parser.add_argument("--imds", metavar="URL", help="ask this metadata service, not the watcher")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_expectations(parser)
    common.add_json(parser)
    parser.add_argument("--record", action="store_true", help="store the verdict, and notify")
    parser.add_argument("--last", action="store_true", help="only print the stored verdict")
    common.add_number(
        parser, "--boot-wait", "seconds to wait for drivers, if this boot has no verdict"
    )
    parser.add_argument(
        "--notify", metavar="COMMAND", help="shell command, told of a changed verdict"
    )


def run(args: argparse.Namespace, host: Host) -> int:
    if args.last:
        return common.report(verdict.latest(args.state_dir, host), args)
    settings = common.settings_of(args)
    expected, rules = expectations(args, settings)
    previous = verdict.of_this_boot(args.state_dir, host)
    wait = args.boot_wait
    if wait is None:
        wait = rules.boot_wait_seconds if args.record else 0
    outcome = gate.check_patiently(
        host,
        lambda: gate.check(host, expected, rules, recall(args, host)),
        0 if previous else wait,
    )
    if args.record:
        # First, as a full disk must not keep the news from anyone.
        _announce(
            previous or [], outcome.findings, Notifier(host, args.notify or settings.notify_command)
        )
        verdict.record(outcome.findings, args.state_dir, host)
        memory.save_counters(outcome.counters, args.state_dir, host)
    return common.report(outcome.findings, args)


def expectations(args: argparse.Namespace, settings: Settings) -> tuple[Expected, Rules]:
    """The settings, with each flag that was given in its place."""
    flags = {field.name: getattr(args, field.name) for field in fields(Expected)}
    expected = replace(settings.expected, **{k: v for k, v in flags.items() if v is not None})
    timeout = args.timeout or settings.gate.tool_timeout_seconds
    return expected, replace(settings.gate, tool_timeout_seconds=timeout)


def recall(args: argparse.Namespace, host: Host) -> Memory:
    return Memory(
        schedule=_ask(args.imds) if args.imds else events.load(args.state_dir, host),
        counters=memory.counters(args.state_dir, host),
        scratch_declined=memory.scratch_declined(args.state_dir, host),
    )


def _ask(url: str) -> events.Schedule | None:
    try:
        return Imds(url).schedule()
    except ImdsError as error:
        log.warning("%s", error)
        return None


def _announce(before: Sequence[Finding], now: Sequence[Finding], notifier: Notifier) -> None:
    """Once for each change in what is wrong, and not at every run."""

    def wrong(findings: Sequence[Finding]) -> dict[tuple[str, str, Status], Finding]:
        bad = (each for each in findings if each.status in (Status.FAIL, Status.UNKNOWN))
        return {(each.id, each.subject, each.status): each for each in bad}

    problems = wrong(now)
    if problems.keys() != wrong(before).keys():
        kind = {Status.FAIL: "gate-failed", Status.UNKNOWN: "gate-unknown"}.get(
            worst(now), "gate-recovered"
        )
        message = "; ".join(f"{each.subject}: {each.message}" for each in problems.values())
        notifier.send(kind, message or "the gate passes again")
