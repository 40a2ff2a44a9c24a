"""What the head and the nodes share: the scheduler, the users and their folders."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic.alias_generators import to_camel

from ndforge.catalogue import managed_lustre
from ndforge.spec import site_values
from ndforge.spec.fields import ConflictError, Integer, Price, with_files
from ndforge.spec.models import ADMIN_UID, PoolSpec
from ndforge.spec.on_change import NEEDS_SYNC, Effect, OnChange, rebuilds_head, rebuilds_nodes
from ndforge.spec.site_values import AZURE_FILES, NO_HOME
from ndforge.spec.slurm_conf import parameters
from ndforge.spec.teams import Teams, TeamSpec, remote_write, rule_file
from ndforge.spec.users import Users
from ndforge_node.site import HOME, LUSTRE, Share, Site, Slurm, Team, User

# Never to change: a node that is added later must not be newer than the running controller.
_SLURM_VERSION = "25.11.5"
_ANY_EXPORT = "hard,rsize=1048576,wsize=1048576"
_AZURE_FILES_EXPORT = f"vers=4,minorversion=1,sec=sys,nconnect=4,actimeo=30,{_ANY_EXPORT}"

_WHILE_LUSTRE_EXISTS = OnChange(Effect.CANNOT_MOVE, when="while the filesystem exists")
Mirror = Annotated[str, AfterValidator(site_values.mirror), NEEDS_SYNC]


def _scheduler(given: object) -> str:
    # YAML readers turn a bare `off` into false.
    name = str(given).strip().lower()
    return "none" if name in ("false", "off") else name


def _scheduler_tag(spec: "SiteSpec") -> str | None:
    return spec.scheduler if spec.runs_slurm else None


def _home_tag(spec: "SiteSpec") -> str | None:
    return None if spec.home_kind == NO_HOME else spec.home_kind


class SiteSpec(PoolSpec):
    """It holds the pool's keys too, as the controller must know the nodes' hardware."""

    # A machine learns its scheduler and home on its first boot, and all must agree on them.
    scheduler: Annotated[
        Literal["slurm", "none"],
        BeforeValidator(_scheduler),
        rebuilds_nodes("tags.ndforge-scheduler", _scheduler_tag),
        rebuilds_head("tags.ndforge-scheduler", _scheduler_tag),
    ] = "slurm"
    home: Annotated[
        Annotated[str, BeforeValidator(site_values.home)] | None,
        rebuilds_nodes("tags.ndforge-home", _home_tag),
        rebuilds_head("tags.ndforge-home", _home_tag),
    ] = None
    slurm_version: Annotated[
        str,
        AfterValidator(site_values.slurm_version),
        # The controller must be no older than the nodes' Slurm.
        rebuilds_head(
            "tags.ndforge-slurm-version",
            lambda spec: spec.slurm_version if spec.runs_slurm else None,
        ),
        NEEDS_SYNC,
    ] = _SLURM_VERSION
    slurm_conf: Annotated[dict[str, str], BeforeValidator(parameters), NEEDS_SYNC] = Field(
        default={}
    )
    containers: Annotated[bool, NEEDS_SYNC] = True
    microsoft_mirror: Mirror = "https://packages.microsoft.com"
    github_mirror: Mirror = "https://github.com"

    monitoring: Annotated[bool, NEEDS_SYNC] = True
    alert_rules: Annotated[Annotated[str, with_files(rule_file)] | None, NEEDS_SYNC] = None
    metrics_remote_write: Annotated[
        Annotated[str, AfterValidator(remote_write)] | None, NEEDS_SYNC
    ] = None
    usd_per_node_hour: Annotated[Price | None, NEEDS_SYNC] = None
    accounting: Annotated[bool, NEEDS_SYNC] = True
    teams: Annotated[Teams, NEEDS_SYNC] = Field(default={})

    users: Annotated[Users, NEEDS_SYNC] = ()
    home_gb: Annotated[
        Integer, Field(ge=100, le=102_400), OnChange(Effect.IN_PLACE, "FileShare", "shareQuota")
    ] = 100
    home_options: Annotated[
        Annotated[str, AfterValidator(site_values.nfs_options)] | None, NEEDS_SYNC
    ] = None
    lustre: Annotated[dict[str, str], BeforeValidator(site_values.lustre), NEEDS_SYNC] = Field(
        default={}
    )

    lustre_tib: Annotated[
        Annotated[Integer, Field(ge=1)] | None, _WHILE_LUSTRE_EXISTS, NEEDS_SYNC
    ] = None
    lustre_speed: Annotated[Integer, AfterValidator(managed_lustre.speed), _WHILE_LUSTRE_EXISTS] = (
        managed_lustre.FASTEST
    )

    @property
    def job_environment(self) -> dict[str, str]:
        shared = LUSTRE if self.lustre_tib else HOME if self.home_kind != NO_HOME else None
        return super().job_environment | ({"NDFORGE_SHARED": shared} if shared else {})

    @property
    def runs_slurm(self) -> bool:
        return self.scheduler == "slurm"

    @property
    def has_accounting(self) -> bool:
        """Whoever names a store of their own keeps that one."""
        is_theirs = "accountingstoragetype" in map(str.lower, self.slurm_conf)
        return self.runs_slurm and self.accounting and not is_theirs

    @property
    def all_teams(self) -> list[Team]:
        """A team that only a user names has the default share, and no limit."""
        named = {user.team: TeamSpec() for user in self.users if user.team} | self.teams
        return [
            Team(name, team.share, team.max_gpus, [u.name for u in self.users if u.team == name])
            for name, team in sorted(named.items())
        ]

    @property
    def home_kind(self) -> str:
        """`azure-files`, `none` or the user's export."""
        return self.home or (AZURE_FILES if self.runs_slurm else NO_HOME)

    @property
    def has_home_share(self) -> bool:
        return self.home_kind == AZURE_FILES

    def site(
        self, controller: str, home_share: str | None, lustre: str = "", *, for_head: bool
    ) -> Site | None:
        """A machine's accounts, shares and scheduler, or None if it has none of them."""
        mounts = self.lustre | ({LUSTRE: lustre} if self.lustre_tib else {})
        shares = [Share("lustre", at, path, "noatime,flock") for path, at in mounts.items()]
        if self.home_kind != NO_HOME:
            options = _AZURE_FILES_EXPORT if self.has_home_share else _ANY_EXPORT
            export = str(home_share) if self.has_home_share else self.home_kind
            shares.insert(0, Share("nfs", export, HOME, self.home_options or options))
        if not (shares or self.users or self.runs_slurm):
            return None
        slurm = Slurm(
            version=self.slurm_version,
            controller=controller,
            gres=None if for_head else self.hardware.gres,
            containers=self.containers,
            microsoft_url=self.microsoft_mirror,
            github_url=self.github_mirror,
        )
        return Site(self.accounts, shares, slurm if self.runs_slurm else None)

    @property
    def accounts(self) -> list[User]:
        """The admin may be listed too, for more keys or another id."""
        listed = {user.name: user.account for user in self.users}
        admin = listed.pop(self.admin_username, User(self.admin_username, ADMIN_UID, []))
        keys = list(dict.fromkeys([self.ssh_public_key, *admin.keys]))
        return [User(admin.name, admin.uid, keys), *listed.values()]

    @model_validator(mode="after")
    def _ids_are_free(self) -> Self:
        admin, *others = self.accounts
        for user in others:
            if user.uid == admin.uid:
                raise ConflictError(
                    "users",
                    f"{admin.name} has the id {admin.uid}, which {user.name} asks for",
                    fix=f"give {user.name} another uid, or list {admin.name} with one",
                )
        return self

    @model_validator(mode="after")
    def _teams_are_spelt_alike(self) -> Self:
        """A typing error would take a user out of their team's limit."""
        for user in self.users:
            if self.teams and user.team and user.team not in self.teams:
                cause = f"{user.name} is in the team {user.team}, which `teams` does not list"
                raise ConflictError("users", cause, fix=f"use one of: {', '.join(self.teams)}")
        return self

    @model_validator(mode="after")
    def _mounts_are_apart(self) -> Self:
        own = [LUSTRE] if self.lustre_tib else []
        paths = sorted(f"{path}/" for path in (self.scratch_path, *self.lustre, *own))
        for outer, inner in pairwise(paths):
            if inner.startswith(outer):
                raise ConflictError(
                    "lustre", f"{inner[:-1]} lies in {outer[:-1]}", fix="use a path such as /lustre"
                )
        return self

    @model_validator(mode="after")
    def _lustre_has_a_size_on_sale(self) -> Self:
        """Azure would round it up, and bill for that."""
        size = managed_lustre.rounded_up(self.lustre_tib or 0, self.lustre_speed)
        if self.lustre_tib and size != self.lustre_tib:
            step = managed_lustre.STEP_TIB[self.lustre_speed]
            cause = f"at {self.lustre_speed} MB/s per TiB, Lustre comes in steps of {step} TiB"
            raise ConflictError("lustre_tib", cause, fix=f"set lustreTib: {size}")
        return self

    @model_validator(mode="after")
    def _site_keys_have_an_effect(self) -> Self:
        for field, applies, needs in [
            ("slurm_version", self.runs_slurm, "scheduler: slurm"),
            ("slurm_conf", self.runs_slurm, "scheduler: slurm"),
            ("alert_rules", self.runs_slurm and self.monitoring, "Slurm and monitoring"),
            ("metrics_remote_write", self.runs_slurm and self.monitoring, "Slurm and monitoring"),
            ("teams", self.has_accounting, "Slurm and accounting"),
            ("home_gb", self.has_home_share, f"home: {AZURE_FILES}"),
            ("home_options", self.home_kind != NO_HOME, "a home"),
            ("lustre_speed", self.lustre_tib, "lustreTib"),
        ]:
            if field in self.model_fields_set and not applies:
                fix = f"remove {to_camel(field)}"
                raise ConflictError(field, f"it has no effect without {needs}", fix=fix)
        return self
