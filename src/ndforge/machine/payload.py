"""Custom data: the cloud-config that installs the agent on a machine's first boot.

The same input always gives the same bytes, because any difference shows in `pulumi preview`.
"""

import base64
import gzip
import io
from collections.abc import Mapping

from ndforge.errors import InputError
from ndforge.machine import cloud_config
from ndforge.machine import site_files as files_of_site
from ndforge.machine.archive import agent_release
from ndforge.machine.extra import first_boot_digest, package_sources, with_extra
from ndforge.machine.manifest import FIRST_BOOT_FILE, Manifest
from ndforge.naming import Names
from ndforge.spec import ClusterSpec
from ndforge_node.settings import Settings

AZURE_LIMIT_BYTES = 65_535


def node_custom_data(
    settings: Settings,
    environment: Mapping[str, str],
    extra: str | None = None,
    site_files: Mapping[str, str] | None = None,
) -> bytes:
    """A GPU node's gzipped cloud-config. `extra` is the user's own, or a `#!` script."""
    config = cloud_config.for_node(settings, environment, site_files or {})
    if first_boot := first_boot_digest(extra, settings.scratch_path):
        config["write_files"].append(cloud_config.file_entry(FIRST_BOOT_FILE, first_boot))
    if extra is not None:
        config = with_extra(config, extra, settings.scratch_path)
    return _gzip(cloud_config.render(config))


def head_custom_data(
    environment: Mapping[str, str],
    site_files: Mapping[str, str] | None = None,
    nodes_extra: str | None = None,
) -> bytes:
    """The head's gzipped cloud-config. Without a site's files it starts no service."""
    config = cloud_config.for_head(environment, site_files or {})
    if site_files and nodes_extra:
        config |= package_sources(nodes_extra)
    return _gzip(cloud_config.render(config))


def node_user_data(
    settings: Settings,
    environment: Mapping[str, str],
    extra: str | None = None,
    site_files: Mapping[str, str] | None = None,
) -> bytes:
    """The gzipped `Manifest` of a node that is made from this custom data."""
    config = cloud_config.for_node(settings, environment, site_files or {})
    return _manifest(config, first_boot_digest(extra, settings.scratch_path))


def head_user_data(
    environment: Mapping[str, str], site_files: Mapping[str, str] | None = None
) -> bytes:
    return _manifest(cloud_config.for_head(environment, site_files or {}))


def _manifest(config: cloud_config.CloudConfig, first_boot: str = "") -> bytes:
    files = cloud_config.replaceable_files(config)
    return _gzip([Manifest(files, agent_release(), first_boot).to_json()])


def check(spec: ClusterSpec) -> None:
    """Refuse a config whose cloudInit cannot be merged, or that does not fit in custom data."""
    files = files_of_site.of(spec, Names("cluster"), "10.0.0.4", "home", for_head=False)
    encode(node_custom_data(spec.node_settings, spec.environment, spec.cloud_init, files))


def encode(data: bytes) -> str:
    """The base64 form that Azure takes. Its limit applies to the bytes before encoding."""
    if len(data) > AZURE_LIMIT_BYTES:
        raise InputError(
            f"custom data is {len(data):,} bytes after compression, "
            f"and Azure accepts at most {AZURE_LIMIT_BYTES:,}",
            fix="shorten ndforge:cloudInit: keep large files in storage and download them there",
        )
    return base64.b64encode(data).decode()


def _gzip(parts: list[str]) -> bytes:
    # Not gzip.compress: the OS byte in its header differs between Python versions.
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", mtime=0) as file:
        for part in parts:
            file.write(part.encode())
            file.flush()  # base64 and text each pack better with a code table of their own
    return buffer.getvalue()
