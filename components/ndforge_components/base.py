"""What all components share: their names, tags and way of refusing."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pulumi
from pulumi_azure_native import resources

from ndforge import naming, placement
from ndforge.errors import NdforgeError
from ndforge.spec import BaseSpec
from ndforge_node.findings import Finding, Status, render_text


def names_for(name: str, spec: BaseSpec) -> naming.Names:
    return naming.Names(spec.name or naming.cluster_name(name, pulumi.get_stack()))


class Component(pulumi.ComponentResource):
    """`kind` and the children's names are stored state: a rename needs a `pulumi.Alias`."""

    def __init__(
        self, kind: str, name: str, spec: BaseSpec, opts: pulumi.ResourceOptions | None
    ) -> None:
        super().__init__(f"ndforge:index:{kind}", name, None, opts)
        self.names = names_for(name, spec)
        self.tags = spec.tags | {placement.CLUSTER_TAG: self.names.cluster}
        self._region = spec.region

    def child(self, **options: Any) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, **options)

    def child_in(
        self, group: pulumi.Input[str], more_tags: Mapping[str, str] | None = None, **options: Any
    ) -> dict[str, Any]:
        """The arguments of a child that lies in a resource group, with our region and tags."""
        return {
            "resource_group_name": group,
            "location": self._region,
            "tags": {**self.tags, **(more_tags or {})},
            "opts": self.child(**options),
        }

    def _cluster_group(self, name: str, brought: str | None) -> pulumi.Input[str]:
        """The name of the user's resource group, or else of a new one."""
        # Deleting a group deletes all that is in it, protected or not.
        group = self.child_in(self.names.resource_group, protect=True, ignore_changes=["location"])
        return brought or resources.ResourceGroup(f"{name}-group", **group).name


@contextmanager
def plain_errors() -> Iterator[None]:
    """Pulumi prints a RunError as one message, and anything else as a traceback."""
    try:
        yield
    except NdforgeError as error:
        raise pulumi.RunError(str(error)) from None


def refuse(findings: Iterable[Finding]) -> None:
    """Stop the deployment if there are any findings."""
    if report := render_text(findings):
        raise pulumi.RunError(f"ndforge stopped this deployment:\n{report}")


def failures(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.status is Status.FAIL]


def warn(findings: Iterable[Finding], resource: pulumi.Resource | None = None) -> None:
    for finding in findings:
        if finding.status is not Status.PASS:
            # Pulumi puts its own "warning:" in front.
            label = "" if finding.status is Status.WARN else f"{finding.status.name} "
            fix = textwrap.indent(f"\nfix: {finding.fix}", " " * 8) if finding.fix else ""
            text = f"{label}{finding.subject}: {finding.message} [{finding.id}]{fix}"
            pulumi.log.warn(text, resource)
