"""The specs of the network, the head, the storage and the pool.

A field's stack config key is its name in camelCase.
"""

from collections.abc import Callable
from dataclasses import asdict, replace
from ipaddress import IPv4Network
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    model_validator,
)
from pydantic.alias_generators import to_camel

from ndforge import addresses, catalogue, placement, values
from ndforge.catalogue.images import LATEST, CustomImage, Image, MarketplaceImage
from ndforge.errors import InputError
from ndforge.spec import sshkey
from ndforge.spec.gate import gate_rules
from ndforge_node.findings import Status
from ndforge_node.rules import Rules
from ndforge_node.settings import DEFAULT_LEAD_SECONDS, DEFAULT_SCRATCH_PATH, Settings

_MAX_SCALE_SET = 1000


class ConflictError(InputError):
    """A value that is fine alone, but not beside the others. `field` is the one to change."""

    def __init__(self, field: str, cause: str, *, fix: str) -> None:
        super().__init__(cause, fix=fix)
        self.field = field


def _with_files(parse: Callable[[str, Path], str]) -> AfterValidator:
    """For a value that may be a path: the validation context is the folder it starts from."""

    def validate(given: str, info: ValidationInfo) -> str:
        return parse(given, info.context or Path.cwd())

    return AfterValidator(validate)


def _not_a_flag(given: Any) -> Any:
    if isinstance(given, bool):
        raise InputError("this is not a number", fix="give a whole number")
    return given


Count = Annotated[int, BeforeValidator(_not_a_flag)]
Price = Annotated[float, Field(gt=0, allow_inf_nan=False)]
GroupName = Annotated[str, AfterValidator(values.resource_group)]
ANY_CASE = BeforeValidator(lambda given: str(given).strip().lower())


class BaseSpec(BaseModel):
    """What every component needs."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        hide_input_in_errors=True,  # it may be a private key
        defer_build=True,
    )

    region: Annotated[str, BeforeValidator(values.region)]
    name: Annotated[str, AfterValidator(values.cluster_name)] | None = None
    tags: Annotated[dict[str, str], BeforeValidator(values.tags)] = {}


class _MachineSpec(BaseSpec):
    ssh_public_key: Annotated[str, _with_files(sshkey.public_key)]
    admin_username: Annotated[str, AfterValidator(values.admin_username)] = "azureuser"
    allow_rebuild: bool = False

    @property
    def has_example_key(self) -> bool:
        return self.ssh_public_key == sshkey.EXAMPLE_KEY


class _SshAccess(BaseSpec):
    ssh_from: Annotated[tuple[IPv4Network, ...], BeforeValidator(values.networks)] = ()
    allow_ssh_from_anywhere: bool = False

    @model_validator(mode="after")
    def _world_only_on_request(self) -> Self:
        if addresses.is_world(self.ssh_from) and not self.allow_ssh_from_anywhere:
            raise ConflictError(
                "ssh_from",
                "this opens SSH to the world",
                fix="list your own address or range, or also set allowSshFromAnywhere: true",
            )
        return self


class NetworkSpec(_SshAccess):
    """The virtual network and its one subnet."""

    address_space: Annotated[IPv4Network, BeforeValidator(values.network)] = IPv4Network(
        "10.42.0.0/20"
    )

    @model_validator(mode="after")
    def _clear_of_rdma_range(self) -> Self:
        if placement.overlapping_rdma_range([str(self.address_space)]):
            raise ConflictError(
                "address_space",
                f"it overlaps {placement.RDMA_RANGE}; {placement.RDMA_ADDRESS_RANGE.why}",
                fix=placement.RDMA_ADDRESS_RANGE.fix,
            )
        return self

    @property
    def subnet_range(self) -> IPv4Network:
        """The lower half of the address space. The upper half is free for Bastion or a gateway."""
        return next(self.address_space.subnets())


class HeadSpec(_MachineSpec, _SshAccess):
    """The small machine that people log in through."""

    head_size: Annotated[str, BeforeValidator(values.head_size)] = "Standard_D4s_v5"

    @property
    def head_is_public(self) -> bool:
        return not all(map(addresses.is_internal, self.ssh_from))


class StorageSpec(BaseSpec):
    """Blob storage for checkpoints and data."""

    storage_resource_group: GroupName | None = None


class PoolSpec(_MachineSpec):
    """The GPU nodes: one scale set."""

    size: Annotated[str, AfterValidator(lambda given: catalogue.lookup(given).name)]
    nodes: Count
    zone: Annotated[str | None, BeforeValidator(values.zone)] = None
    node_limit: Annotated[Count, Field(ge=1, le=placement.RAISED_NODE_LIMIT)] = placement.NODE_LIMIT
    allow_shrink_to: Annotated[Count, Field(ge=0)] | None = None

    image: Annotated[str, AfterValidator(values.image)] | None = None
    image_version: Annotated[str, AfterValidator(values.image_version)] | None = None
    image_plan: bool = False
    # Container imports fill the image's own 64 GB.
    os_disk_gb: Annotated[Count, Field(ge=64, le=4095)] = 256

    spot: bool = False
    spot_max_price: Annotated[Price | None, BeforeValidator(values.spot_price)] = None
    spot_eviction: Annotated[Literal["deallocate", "delete"], ANY_CASE] = "deallocate"

    checkpoint_hook: str | None = None
    hook_lead_seconds: Annotated[Count, Field(ge=0)] = DEFAULT_LEAD_SECONDS
    approve_maintenance: bool = False
    notify_command: str | None = None
    gate: Annotated[Rules, PlainValidator(gate_rules), PlainSerializer(asdict)] = Rules()
    cloud_init: Annotated[str, _with_files(values.cloud_init)] | None = None
    environment: Annotated[dict[str, str], BeforeValidator(values.environment)] = {}
    scratch_path: Annotated[str, AfterValidator(values.mount_path)] = DEFAULT_SCRATCH_PATH

    @property
    def hardware(self) -> catalogue.Size:
        return catalogue.lookup(self.size)

    @property
    def runs_slurm(self) -> bool:
        return False

    @property
    def job_environment(self) -> dict[str, str]:
        return {**self.hardware.environment, "NDFORGE_SCRATCH": self.scratch_path}

    @property
    def node_image(self) -> Image:
        given = self.image or self.hardware.image
        if "/" in given:
            return CustomImage(given)
        publisher, offer, sku, *pinned = given.split(":")
        return MarketplaceImage(publisher, offer, sku, self.image_version or [*pinned, LATEST][0])

    @property
    def node_settings(self) -> Settings:
        hardware = self.hardware.for_agent
        topology_file = self.environment.get("NCCL_TOPO_FILE", hardware.topology_file)
        return Settings(
            hardware=replace(hardware, topology_file=topology_file or None),
            scratch_path=self.scratch_path,
            checkpoint_hook=self.checkpoint_hook,
            hook_lead_seconds=self.hook_lead_seconds,
            approve_maintenance=self.approve_maintenance,
            notify_command=self.notify_command,
            gate=self.gate,
        )

    @property
    def placement(self) -> placement.Placement:
        return placement.one_fabric("nodes", self.size, self.nodes, self.zone, self.node_limit)

    @model_validator(mode="after")
    def _one_fabric(self) -> Self:
        if self.nodes < 1:
            raise ConflictError(
                "nodes",
                "a cluster has at least one node",
                fix="set 1 or more; `ndforge destroy` gives all nodes back",
            )
        for finding in placement.judge(self.placement):
            if finding.status is Status.FAIL:
                raise ConflictError("nodes", finding.message, fix=finding.fix)
        if self.nodes > _MAX_SCALE_SET:
            raise ConflictError(
                "nodes", f"a scale set holds at most {_MAX_SCALE_SET} nodes", fix="use fewer nodes"
            )
        return self

    @model_validator(mode="after")
    def _image_settings_agree(self) -> Self:
        custom = isinstance(self.node_image, CustomImage)
        if self.image_version and (custom or str(self.image).count(":") == 3):
            raise ConflictError(
                "image_version", "`image` already settles the version", fix="remove imageVersion"
            )
        if self.image_plan and custom:
            raise ConflictError(
                "image_plan", "only a marketplace image has a plan", fix="remove imagePlan"
            )
        return self

    @model_validator(mode="after")
    def _approval_needs_a_hook(self) -> Self:
        if self.approve_maintenance and not (self.checkpoint_hook or self.runs_slurm):
            raise ConflictError(
                "approve_maintenance",
                "an event is approved only after the checkpoint hook succeeds, and there is none",
                fix="remove this key, or set checkpointHook; `/bin/true` needs no checkpoint",
            )
        return self

    @model_validator(mode="after")
    def _price_needs_spot(self) -> Self:
        if self.spot_max_price and not self.spot:
            raise ConflictError(
                "spot_max_price", "the nodes are not Spot", fix="set spot: true, or remove it"
            )
        return self
