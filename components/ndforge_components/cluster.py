"""The whole cluster: preflight, then every other component, joined."""

from typing import Any, Literal

import pulumi
import pulumi_random

from ndforge import naming
from ndforge.arm.ids import ResourceId
from ndforge.machine import payload
from ndforge.naming import CHECKPOINTS, DATA
from ndforge.preflight import notes, stack
from ndforge.preflight.cost import cost_of
from ndforge.spec import ClusterSpec
from ndforge_components.base import Component, failures, names_for, plain_errors, refuse, warn
from ndforge_components.guards import with_nodes, with_pinned_image
from ndforge_components.head import HeadNode
from ndforge_components.home import Home
from ndforge_components.identity import BlobRole, Identity
from ndforge_components.live import Provider
from ndforge_components.lustre import Lustre
from ndforge_components.network import Network
from ndforge_components.pool import GpuPool
from ndforge_components.repair_loop import RepairLoop
from ndforge_components.storage import Storage, container_url
from ndforge_components.storage_endpoint import StorageEndpoint
from ndforge_components.vm import Environment, munge_key
from ndforge_node.findings import Status, worst


class Cluster(Component):
    """A part that the spec brings by id is not created, and its attribute here is None.

    `environment` adds variables that come from Outputs, secret ones too.
    """

    def __init__(
        self,
        name: str,
        spec: ClusterSpec,
        *,
        environment: Environment | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        with plain_errors():
            payload.check(spec)
            spec, running = _preflight(spec, names_for(name, spec), Provider(opts))
        super().__init__("Cluster", name, spec, opts)

        group = self._unless_moved(name, spec, self._cluster_group(name, spec.resource_group))
        self.resource_group = group
        self.network = None
        if not spec.subnet_id:
            self.network = Network(name, spec, resource_group=group, opts=self.child())
        subnet_id = self.network.subnet_id if self.network else str(spec.subnet_id)
        self.identity = Identity(
            name, spec, resource_group=group, existing_id=spec.identity_id, opts=self.child()
        )
        self.storage = None
        if not spec.storage_account_id:
            self.storage = Storage(name, spec, opts=self.child())
        self._endpoints: list[pulumi.Resource] = []
        self.lustre = None
        if spec.lustre_tib:
            self.lustre = Lustre(
                name, spec, resource_group=group, network=self.network, opts=self.child()
            )
            self._endpoints += self.lustre.new_subnets  # a network takes one change at a time
        storage_ready = self._attach_storage(name, spec, subnet_id)
        self.home = Home(name, spec, opts=self.child()) if spec.has_home_share else None
        home_share = None
        if self.home:
            endpoint = self._endpoint(f"{name}-home", spec, subnet_id, self.home.account_id, "file")
            storage_ready.append(endpoint)
            home_share = self.home.export(endpoint.address_without_dns)

        variables: dict[str, pulumi.Input[str]] = {
            "NDFORGE_CLUSTER": self.names.cluster,
            "NDFORGE_CHECKPOINT_URL": self.checkpoint_url,
            "NDFORGE_DATA_URL": self.data_url,
            "AZCOPY_AUTO_LOGIN_TYPE": "MSI",
            # Tenant policy can attach more identities, so tools must be told which is meant.
            "AZCOPY_MSI_CLIENT_ID": self.identity.client_id,
            "AZURE_CLIENT_ID": self.identity.client_id,
        }
        if self.lustre:
            variables[payload.LUSTRE_VARIABLE] = self.lustre.source
        # Roles and DNS take minutes to spread, so they come before the machines that need them.
        first = self.child(depends_on=storage_ready)
        self.repair_loop = None
        if spec.has_repair_loop:
            self.repair_loop = RepairLoop(
                name, spec, resource_group=group, subnet_id=subnet_id, opts=first
            )
            variables[payload.REPAIR_KEY_VARIABLE] = self.repair_loop.public_key
        shared: dict[str, Any] = {
            "resource_group": group,
            "subnet_id": subnet_id,
            "identity_id": self.identity.identity_id,
            "environment": {**variables, **(environment or {})},
            "running": running,
            "home_share": home_share,
            "munge_key": munge_key(name, self.child()) if spec.runs_slurm else None,
        }
        loops_address = self.repair_loop.address if self.repair_loop else None
        self.head = HeadNode(name, spec, **shared, also_admit=loops_address, opts=first)
        # The nodes bill by the minute, so they wait until there is a way to log in to them.
        last = self.child(depends_on=[*storage_ready, self.head.virtual_machine])
        self.pool = GpuPool(name, spec, **shared, controller=self.head.private_address, opts=last)
        if self.repair_loop:
            self.repair_loop.start(self.pool.scale_set, environment or {})
        self.ssh = pulumi.Output.format("ssh {}@{}", spec.admin_username, self.head.address)
        self.register_outputs({"ssh": self.ssh, "scaleSetId": self.pool.scale_set_id})

    def _unless_moved(
        self, name: str, spec: ClusterSpec, group: pulumi.Input[str]
    ) -> pulumi.Output[str]:
        """The group's name, released only if it and the cluster's name are as the state has them.

        The guards cannot see a cluster that runs elsewhere. Without a preview, Pulumi would replace
        its roles and DNS records before it came to a protected resource.
        """
        place = (spec.resource_group or self.names.resource_group).lower()
        marker = pulumi_random.RandomBytes(
            f"{name}-place",
            length=1,
            keepers={"cluster": self.names.cluster, "group": place},
            opts=self.child(protect=True),
        )
        return pulumi.Output.all(group, marker.urn).apply(lambda both: str(both[0]))

    def _attach_storage(
        self, name: str, spec: ClusterSpec, subnet_id: pulumi.Input[str]
    ) -> list[pulumi.Resource]:
        """Set the URLs, and return what must exist before a machine can use them."""
        ready: list[pulumi.Resource] = []
        scopes: dict[str, pulumi.Input[str]]
        account: pulumi.Input[str]
        if self.storage:
            account = self.storage.account.name
            scopes = {key: container.id for key, container in self.storage.containers.items()}
            ready.append(self._endpoint(name, spec, subnet_id, self.storage.account_id, "blob"))
        else:
            account = ResourceId.parse(str(spec.storage_account_id)).name
            containers = f"{spec.storage_account_id}/blobServices/default/containers"
            scopes = {key: f"{containers}/{key}" for key in (CHECKPOINTS, DATA)}
        self.checkpoint_url = container_url(account, CHECKPOINTS)
        self.data_url = container_url(account, DATA)
        if spec.assigns_roles:
            data_role = BlobRole.CONTRIBUTOR if spec.data_access == "write" else BlobRole.READER
            for key, role in [(CHECKPOINTS, BlobRole.CONTRIBUTOR), (DATA, data_role)]:
                ready.append(self.identity.grant(key, role, scopes[key]))
        return ready

    def _endpoint(
        self,
        name: str,
        spec: ClusterSpec,
        subnet_id: pulumi.Input[str],
        account_id: pulumi.Input[str],
        service: Literal["blob", "file"],
    ) -> StorageEndpoint:
        # An endpoint updates its subnet, which refuses a second change meanwhile.
        endpoint = StorageEndpoint(
            name,
            spec,
            resource_group=self.resource_group,
            account_id=account_id,
            subnet_id=subnet_id,
            virtual_network_id=self.network.virtual_network_id if self.network else None,
            dns_zone_id=spec.blob_dns_zone_id if service == "blob" else spec.file_dns_zone_id,
            service=service,
            opts=self.child(depends_on=list(self._endpoints)),
        )
        self._endpoints.append(endpoint.endpoint)
        return endpoint


def _preflight(
    spec: ClusterSpec, names: naming.Names, provider: Provider
) -> tuple[ClusterSpec, stack.Running]:
    """Return the spec with its image pinned, and what is running."""
    group = spec.resource_group or names.resource_group
    provider.fleet(group, names)  # so that all is read under the lock
    running = with_nodes(provider, group, names, stack.read_running(spec, names, provider.read))
    examples = list(stack.judge_examples(spec, running, is_real=provider.is_real))
    refuse(failures([*stack.judge_changes(spec, names, running), *examples]))
    spec = with_pinned_image(spec, running, provider)
    plan = stack.plan_for(spec, running)
    findings = []
    if spec.preflight != "off":
        findings = stack.judge_azure(spec, names, running, provider.arm_client())
    if spec.preflight == "enforce":
        refuse(stack.blocking(findings, plan))
    warn([*findings, *examples, *notes.judge_spec(spec)])
    if findings and worst(findings) is Status.PASS:
        cost = cost_of(plan.nodes.wanted, spec.usd_per_node_hour)
        price = (
            f" The nodes cost ${cost.usd_per_hour:,.2f} an hour at {cost.source}." if cost else ""
        )
        pulumi.log.info(
            f"preflight passed: {spec.nodes} x {spec.size} and the head node are open and within "
            f"quota in {spec.region}, though quota is not capacity.{price}"
        )
    return spec, running
