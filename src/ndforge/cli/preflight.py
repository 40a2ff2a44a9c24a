"""`ndforge preflight`"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ndforge import catalogue, values
from ndforge.arm.errors import ArmError
from ndforge.catalogue.images import MarketplaceImage
from ndforge.cli.common import JsonOption, parsed
from ndforge.cli.preflight_report import Report
from ndforge.cli.terminal import show
from ndforge.errors import InputError
from ndforge.preflight import notes, saved
from ndforge.preflight.cost import cost_of
from ndforge.preflight.facts import RegionFacts, fold
from ndforge.preflight.gather import DEADLINE_SECONDS, all_regions, gather
from ndforge.preflight.plan import HEAD, NODES, CapacityPlan, VmGroup, Vms
from ndforge.preflight.scan import assess, rank
from ndforge_node.findings import Finding, Status, worst

if TYPE_CHECKING:
    from ndforge.arm.client import ArmClient
    from ndforge.cli.aks_preflight import AksReport
    from ndforge.spec.aks import AksSpec

_TYPO_SIMILARITY = 0.85


def preflight(
    stack: Annotated[str | None, typer.Option("--stack", "-s", help="Check this stack.")] = None,
    size: Annotated[str | None, typer.Option(help="Or check this size; any Azure size.")] = None,
    nodes: Annotated[int | None, typer.Option(min=1, help="How many nodes in all.")] = None,
    region: Annotated[list[str] | None, typer.Option(help="May repeat.")] = None,
    everywhere: Annotated[bool, typer.Option("--all-regions", help="Rank every region.")] = False,
    zone: Annotated[str | None, typer.Option(help="An availability zone.")] = None,
    spot: Annotated[bool, typer.Option("--spot", help="The nodes are Spot VMs.")] = False,
    head_size: Annotated[str | None, typer.Option(help="Count a head node of this size.")] = None,
    held: Annotated[int, typer.Option(min=0, help="Nodes you hold, deallocated or not.")] = 0,
    image: Annotated[str | None, typer.Option(help="Check this URN's architecture.")] = None,
    rate: Annotated[float | None, typer.Option(min=0, help="Your USD per node-hour.")] = None,
    skus_file: Annotated[Path | None, typer.Option(help="Saved `az vm list-skus --all`.")] = None,
    usage_file: Annotated[Path | None, typer.Option(help="Saved `az vm list-usage`.")] = None,
    timeout: Annotated[int, typer.Option(min=1, max=3600, help="Seconds.")] = DEADLINE_SECONDS,
    as_json: JsonOption = False,
) -> None:
    """Check that a size is open to you and within quota, in one region or many. It only reads."""
    regions = [
        parsed("--region", r, values.region) for each in region or () for r in each.split(",")
    ]
    source = _Source(list(dict.fromkeys(regions)), everywhere, skus_file, usage_file, timeout)
    if rate is not None and not math.isfinite(rate):
        raise InputError(f"--rate is {rate}", fix="give US dollars per node-hour, such as 72.5")
    if held and source.is_scan:
        raise InputError("--held nodes are in one region", fix="name just that one in --region")
    report: Report | AksReport
    if size and nodes and not stack and (regions or everywhere or skus_file):
        plan = _plan_from_flags(size, nodes, zone, spot, head_size, image).holding(held)
        report = _check_plan(plan, source, rate)
    elif size or nodes or zone or spot or head_size or image or (held and not skus_file):
        raise InputError(
            "a plan comes from a stack or from flags, and these flags are not a whole one",
            fix="give -s STACK, or --size and --nodes with --region or --all-regions",
        )
    else:
        report = _check_stack(stack, source, held, rate)
    if as_json:
        print(report.as_json())
    else:
        show(report.as_text())
    raise typer.Exit(worst(report.findings).exit_code)


@dataclass(frozen=True)
class _Source:
    """Where the facts come from: Azure, or two saved files."""

    regions: Sequence[str]
    everywhere: bool
    skus_file: Path | None
    usage_file: Path | None
    seconds: int
    config: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.regions and self.everywhere:
            raise InputError("--region and --all-regions are both given", fix="choose one")
        if bool(self.skus_file) != bool(self.usage_file):
            raise InputError(
                "--skus-file and --usage-file go together",
                fix="save both: `az vm list-skus --all -l REGION` and `az vm list-usage -l REGION`",
            )
        if self.skus_file and self.is_scan:
            raise InputError("a usage file covers one region", fix="name that one in --region")

    @property
    def is_scan(self) -> bool:
        return self.everywhere or len(self.regions) > 1

    @cached_property
    def azure(self) -> "ArmClient":
        # The Azure libraries take 0.1 s to load, and saved files do not need them.
        from ndforge.arm.client import ArmClient
        from ndforge.arm.login import AmbientLogin

        return ArmClient(AmbientLogin(self.config), seconds=self.seconds)

    def read(self, plan: CapacityPlan) -> tuple[list[RegionFacts], list[Finding]]:
        if self.skus_file and self.usage_file:
            region = self.regions[0] if self.regions else None
            return [saved.load(self.skus_file, self.usage_file, region, plan.concerns)], []
        regions, caveats = all_regions(self.azure) if self.everywhere else (self.regions, [])
        return gather(self.azure, regions, plan.concerns), caveats


def _plan_from_flags(
    size: str, nodes: int, zone: str | None, spot: bool, head: str | None, image: str | None
) -> CapacityPlan:
    urn = parsed("--image", image, values.image) if image else ""
    if "/" in urn:
        raise InputError(
            "--image is a custom image", fix="give publisher:offer:sku, or leave it out"
        )
    gpu_nodes = VmGroup(
        NODES,
        Vms(parsed("--size", size, values.any_size), nodes, spot),
        zone=parsed("--zone", zone, values.zone) if zone else None,
        image_architecture=MarketplaceImage(*urn.split(":")).architecture if urn else None,
    )
    head_size = parsed("--head-size", head, values.any_size) if head else None
    return CapacityPlan(gpu_nodes, VmGroup(HEAD, Vms(head_size)) if head_size else None)


def _check_plan(plan: CapacityPlan, source: _Source, rate: float | None) -> Report:
    wanted = plan.nodes.wanted
    regions, caveats = source.read(plan)
    caveats += _check_size_name(wanted.size, regions)
    ranked = rank([assess(plan, facts) for facts in regions])
    return Report(wanted, ranked, [*caveats, *notes.judge_fabric(wanted)], cost_of(wanted, rate))


def _check_size_name(size: str, regions: Sequence[RegionFacts]) -> list[Finding]:
    """A size outside the catalogue is fine if Azure lists it. Otherwise it may be a typo."""
    listed = any(not isinstance(r.offers, ArmError) and fold(size) in r.offers for r in regions)
    near = catalogue.nearest(size, similarity=_TYPO_SIMILARITY)
    if listed or catalogue.find(size) or near is None:
        return []
    typed, known = catalogue.decode(size), catalogue.decode(near.name)
    # The catalogue has every size of its own series.
    if typed and known and (typed.family, typed.version) == (known.family, known.version):
        raise catalogue.unknown_size(size)
    message = "it is not in the catalogue"
    return [Finding("size-unfamiliar", Status.WARN, size, message, f"did you mean {near.name}?")]


def _check_stack(
    stack: str | None, source: _Source, held: int, rate: float | None
) -> "Report | AksReport":
    from ndforge.cli.stacks import aks_spec_of, decrypted_config, spec_of
    from ndforge.engine.project import Project
    from ndforge.preflight.stack import Running, plan_for, survey
    from ndforge.spec import is_aks

    project = Project.find(Path.cwd())
    name = project.choose_stack(stack)
    config = decrypted_config(project, name)
    if is_aks(config):
        if held or rate is not None:
            raise InputError(
                "--held and --rate are for one size, not for pools", fix="leave it out"
            )
        return _check_pools(aks_spec_of(project, name, config), replace(source, config=config))
    spec = spec_of(project, name, config)
    regions = source.regions or ([] if source.everywhere else [spec.region])
    source = replace(source, regions=regions, config=config)

    here = elsewhere = plan_for(spec, Running())
    if source.skus_file:
        here = here.holding(held)
        own = [_left_out("what is running, the subnet and the right to assign roles", "offline")]
    else:
        running, own = survey(spec, source.azure)
        here = plan_for(spec, running)
    if spec.subnet_id and list(regions) != [spec.region]:
        own.append(_left_out("the subnet, of which each region needs its own", "in other regions"))
    facts, caveats = source.read(here)
    ranked = rank([assess(here if f.region == spec.region else elsewhere, f) for f in facts])
    cost = cost_of(here.nodes.wanted, spec.usd_per_node_hour if rate is None else rate)
    return Report(here.nodes.wanted, ranked, [*caveats, *own, *notes.judge_spec(spec)], cost)


def _check_pools(spec: "AksSpec", source: _Source) -> "AksReport":
    from ndforge.cli.aks_preflight import AksReport

    if source.everywhere or list(source.regions) not in ([], [spec.region]):
        raise InputError(
            f"a stack on AKS is checked in its own region, {spec.region}",
            fix="to find another, give a pool's --size and --nodes in place of the stack",
        )
    if source.skus_file:
        here = replace(source, regions=[spec.region])
        return AksReport.offline(spec, lambda plan: here.read(plan)[0][0])
    return AksReport.online(spec, source.azure)


def _left_out(subject: str, where: str) -> Finding:
    return Finding("not-checked", Status.WARN, subject, f"not checked {where}", "`up` checks it")
