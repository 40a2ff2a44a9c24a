"""Private Blob storage that outlives the cluster."""

import pulumi
from pulumi_azure_native import authorization, resources, storage

from ndforge import naming
from ndforge.naming import CHECKPOINTS, DATA
from ndforge.spec import StorageSpec
from ndforge_components.base import Component

_SOFT_DELETE_DAYS = 7


def container_url(account_name: pulumi.Input[str], container: str) -> pulumi.Output[str]:
    return pulumi.Output.format("https://{}.blob.core.windows.net/{}", account_name, container)


class Storage(Component):
    """An account with a `checkpoints` and a `data` container, in a resource group of its own.

    All of it is protected and none of it depends on a network, so a destroy that excludes
    protected resources keeps it. Machines reach it through a `StorageEndpoint`.
    """

    def __init__(
        self, name: str, spec: StorageSpec, *, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("Storage", name, spec, opts)
        group = kept_group(self, name, spec, "storage", self.names.storage_group)
        self.account = storage.StorageAccount(
            f"{name}-storage",
            account_name=group.id.apply(
                lambda id_: naming.storage_account(self.names.cluster, id_)
            ),
            resource_group_name=group.name,
            location=spec.region,
            kind="StorageV2",
            sku={"name": "Standard_LRS"},
            public_network_access="Disabled",
            allow_blob_public_access=False,
            allow_shared_key_access=False,
            enable_https_traffic_only=True,
            minimum_tls_version="TLS1_2",
            tags=self.tags,
            opts=self.child(protect=True, ignore_changes=["location", "accountName"]),
        )
        storage.BlobServiceProperties(
            f"{name}-soft-delete",
            blob_services_name="default",
            account_name=self.account.name,
            resource_group_name=group.name,
            delete_retention_policy={"enabled": True, "days": _SOFT_DELETE_DAYS},
            container_delete_retention_policy={"enabled": True, "days": _SOFT_DELETE_DAYS},
            opts=self.child(protect=True),
        )
        self.containers = {
            container: storage.BlobContainer(
                f"{name}-{container}",
                container_name=container,
                account_name=self.account.name,
                resource_group_name=group.name,
                public_access=storage.PublicAccess.NONE,
                opts=self.child(protect=True),
            )
            for container in (CHECKPOINTS, DATA)
        }
        self.account_id = self.account.id
        self.checkpoint_url = container_url(self.account.name, CHECKPOINTS)
        self.data_url = container_url(self.account.name, DATA)
        self.register_outputs({"checkpointUrl": self.checkpoint_url, "dataUrl": self.data_url})


def kept_group(
    owner: Component, name: str, spec: StorageSpec, purpose: str, azure_name: str
) -> "resources.ResourceGroup":
    """The resource group for data that outlives the cluster: the user's own, or a new one."""
    if spec.storage_resource_group:
        client = authorization.get_client_config_output(pulumi.InvokeOptions(parent=owner))
        group_id = pulumi.Output.format(
            "/subscriptions/{}/resourceGroups/{}",
            client.subscription_id,
            spec.storage_resource_group,
        )
        return resources.ResourceGroup.get(f"{name}-existing-group", group_id, owner.child())
    return resources.ResourceGroup(
        f"{name}-{purpose}-group",
        resource_group_name=azure_name,
        location=spec.region,
        tags=owner.tags,
        # The data stays put when the cluster comes back under another name or region.
        opts=owner.child(protect=True, ignore_changes=["location", "resourceGroupName"]),
    )
