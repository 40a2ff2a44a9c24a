"""A machine's custom data, which its first boot reads, and its user data, which a sync reads.

The same input always gives the same bytes, because any difference shows in `pulumi preview`.
"""

import base64
from collections.abc import Collection, Mapping
from typing import NamedTuple

from pydantic.alias_generators import to_camel

from ndforge.errors import InputError
from ndforge.machine import cloud_config, environment, site_files, slurm_config, updates
from ndforge.machine.archive import agent_release, gzipped
from ndforge.machine.manifest import FIRST_BOOT_FILE, Manifest
from ndforge.machine.user_cloud_init import first_boot_digest, merged_into, package_sources
from ndforge.naming import Names
from ndforge.spec import ClusterSpec, HeadSpec, PoolSpec, SiteSpec
from ndforge_node import store
from ndforge_node.settings import SECRET_SETTINGS_FILE, SETTINGS_FILE

AZURE_LIMIT_BYTES = 65_535
LUSTRE_VARIABLE = "NDFORGE_LUSTRE"
REPAIR_KEY_VARIABLE = "NDFORGE_REPAIR_KEY"  # it travels with the variables, and is none


class Payload(NamedTuple):
    """The first two are gzipped and in base64, as Azure takes them."""

    custom_data: str
    user_data: str
    secrets: Mapping[str, str]  # files for the extension to write, by path


class Links(NamedTuple):
    """What only the deployment can tell a machine."""

    variables: Mapping[str, str] = {}
    controller: str = ""  # its address
    home_share: str = ""  # the export of the Azure Files share
    secret_names: Collection[str] = ()  # of `variables`

    @property
    def lustre(self) -> str:
        """What to mount."""
        return self.variables.get(LUSTRE_VARIABLE, "")

    def site_files(self, spec: SiteSpec, names: Names, *, for_head: bool) -> dict[str, str]:
        places = self.controller, self.home_share, self.lustre
        key = self.variables.get(REPAIR_KEY_VARIABLE, "")
        return site_files.of(spec, names, *places, for_head=for_head, repair_key=key)


def for_node(spec: PoolSpec, names: Names, links: Links) -> Payload:
    settings = spec.node_settings
    files, secrets = _variables(links, spec)
    hooks = {"checkpoint_hook": spec.checkpoint_hook, "notify_command": spec.notify_command}
    if secret := {key: text for key, text in hooks.items() if to_camel(key) in spec.secret_keys}:
        secrets[str(SECRET_SETTINGS_FILE)] = store.dumps(secret)
    if isinstance(spec, SiteSpec):
        files |= links.site_files(spec, names, for_head=False)
    files[str(SETTINGS_FILE)] = settings.to_json()
    first_boot = first_boot_digest(spec.cloud_init, spec.scratch_path)
    once = {FIRST_BOOT_FILE: first_boot} if first_boot else {}
    config = cloud_config.build(files | once, settings.expected.scratch_path)
    if spec.cloud_init is not None:
        config = merged_into(config, spec.cloud_init, spec.scratch_path)
    return _encoded(config, files, secrets, first_boot)


def for_head(spec: HeadSpec, names: Names, links: Links) -> Payload:
    if not isinstance(spec, SiteSpec):
        files, secrets = _variables(links)
        files |= updates.FILES
        return _encoded(cloud_config.build(files, None), files, secrets)
    # A job reads no profile. It gets the variables of the shell that submitted it.
    files, secrets = _variables(links, spec if spec.runs_slurm else None)
    once = {}
    if spec.runs_slurm:
        once = slurm_config.first_files(slurm_config.of(spec, names, links.controller))
    site = links.site_files(spec, names, for_head=True)
    if spec.runs_slurm and (secret := site_files.heads_secrets(spec)):
        secrets[str(SECRET_SETTINGS_FILE)] = store.dumps(secret)
    files |= site | updates.FILES
    config = cloud_config.build(files | once, None)
    if site and spec.cloud_init:
        config |= package_sources(spec.cloud_init)
    return _encoded(config, files, secrets)


def check(spec: ClusterSpec) -> None:
    """Refuse a config whose cloudInit cannot be merged, or that does not fit in custom data."""
    for render in (for_node, for_head):
        render(spec, Names("cluster"), Links(controller="10.0.0.4", home_share="home"))


def _variables(links: Links, jobs: PoolSpec | None = None) -> tuple[dict[str, str], dict[str, str]]:
    """The files that hold the plain variables, and those that hold the secret ones."""
    variables, hidden = dict(links.variables), set(links.secret_names)
    variables.pop(REPAIR_KEY_VARIABLE, None)
    if jobs:
        variables = jobs.job_environment | variables | jobs.environment
        if "environment" in jobs.secret_keys:  # Pulumi does not say which of its entries
            hidden.update(jobs.environment)
    secret = {name: variables.pop(name) for name in hidden}
    return environment.files(variables), environment.secret_files(secret)


def _encoded(
    config: cloud_config.CloudConfig,
    files: Mapping[str, str],
    secrets: Mapping[str, str],
    first_boot: str = "",
) -> Payload:
    custom_data = gzipped(cloud_config.render(config))
    if len(custom_data) > AZURE_LIMIT_BYTES:  # it applies before base64
        raise InputError(
            f"custom data is {len(custom_data):,} bytes after compression, "
            f"and Azure accepts at most {AZURE_LIMIT_BYTES:,}",
            fix="shorten ndforge:cloudInit by keeping large files in storage; or list fewer keys "
            "in ndforge:users, or ED25519 ones, which are a tenth the size of RSA's",
        )
    user_data = gzipped(Manifest(files, agent_release(), first_boot, bool(secrets)).to_json())
    return Payload(
        base64.b64encode(custom_data).decode(), base64.b64encode(user_data).decode(), secrets
    )
