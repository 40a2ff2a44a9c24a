"""The rules as Pulumi calls them: through its proxies, with floats and unknowns."""

import pytest

from ndforge_policies import RULES
from support.builders import CORP, GB200, H100
from support.policy_samples import (
    LATER,
    MAX_GPUS,
    SAMPLES,
    image,
    interface,
    network,
    scale_set,
    security_group,
    ssh_rule,
    subnet_in,
    verdicts,
    vm,
    with_one_unknown,
)

MIX = {"vmSizes": [{"name": f"Standard_NC{vcpus}ads_A100_v4"} for vcpus in (24, 96)]}
ONE_CLUSTER = {"ndforge-cluster": "a"}


@pytest.mark.parametrize("single", [False, None])
def test_an_rdma_set_needs_a_single_placement_group_and_a_d_size_does_not(single):
    assert verdicts(scale_set(singlePlacementGroup=single)) == {"single-placement-group": "block"}
    assert verdicts(scale_set("Standard_D8s_v5", singlePlacementGroup=single)) == {}


@pytest.mark.parametrize(
    ("resource", "expected"),
    [
        (scale_set(zones=["1"]), {}),
        (scale_set(zones=["1", "2"]), {"one-zone": "block"}),
        (scale_set("standard_hb176rs_v4", zones=["1", "2"]), {"one-zone": "block"}),
        (scale_set("Standard_ND999isr_Z900_v9", zones=["1", "2"]), {"one-zone": "block"}),
        (scale_set(capacity=1, zones=["1", "2"], singlePlacementGroup=False), {}),
        (scale_set(capacity=0, singlePlacementGroup=False), {"single-placement-group": "block"}),
        (scale_set(capacity=100), {}),
        (scale_set(capacity=120), {"node-limit": "block"}),
        (scale_set(capacity=120, tags={"ndforge-node-limit": "300"}), {}),
        (scale_set(capacity=301, tags={"ndforge-node-limit": "999"}), {"node-limit": "block"}),
        (
            scale_set(automaticRepairsPolicy={"enabled": True}),
            {"no-repair-by-replacement": "block"},
        ),
        (scale_set(automaticRepairsPolicy={"enabled": True, "repairAction": "Restart"}), {}),
        (
            scale_set(orchestrationMode="Flexible", zones=["1"], overprovision=None),
            {"uniform-orchestration": "warn"},
        ),
        (scale_set(overprovision=None), {"no-overprovisioning": "warn"}),
        (scale_set(upgradePolicy={"mode": "Rolling"}), {"manual-upgrades": "warn"}),
        (scale_set(GB200, 36, singlePlacementGroup=False), {}),
        (scale_set(GB200, 20, singlePlacementGroup=False), {"whole-racks": "warn"}),
        (
            scale_set("Mix", zones=["1", "2"], skuProfile={"vmSizes": [{"name": H100}]}),
            {"one-zone": "block"},
        ),
    ],
)
def test_the_placement_rule(resource, expected):
    assert verdicts(resource) == expected


@pytest.mark.parametrize(
    "kind",
    [
        "azure-native:compute/v20240301:VirtualMachineScaleSet",
        "azure-native_compute_v20260301:compute:VirtualMachineScaleSet",
    ],
)
def test_other_api_versions_are_covered(kind):
    assert verdicts(scale_set(kind=kind, zones=["1", "2"])) == {"one-zone": "block"}


def test_the_generic_resource_is_no_way_around():
    inputs = {
        "resourceType": "virtualMachineScaleSets",
        "sku": {"name": H100, "capacity": 8},
        "properties": {"singlePlacementGroup": False, "overprovision": False},
    }
    generic = "azure-native:resources:Resource"
    assert verdicts((generic, inputs)) == {"single-placement-group": "block"}
    later = verdicts((generic, inputs | {"properties": LATER}))
    assert later["single-placement-group"] == "not verified"


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ([scale_set(tags=ONE_CLUSTER)] * 2, "block"),
        ([vm(tags=ONE_CLUSTER)] * 2, "block"),
        ([scale_set(tags=ONE_CLUSTER), vm(tags={"NDFORGE-Cluster": "a"})], "block"),
        ([scale_set(tags=ONE_CLUSTER), scale_set(tags={"ndforge-cluster": "b"})], None),
        ([scale_set(tags=ONE_CLUSTER), vm("Standard_D4s_v5", tags=ONE_CLUSTER)], None),
        ([vm(tags=ONE_CLUSTER, availabilitySet={"id": "shared"})] * 2, None),
        ([scale_set(tags=ONE_CLUSTER), scale_set(tags=LATER)], "not verified"),
    ],
)
def test_one_cluster_is_one_scale_set(resources, expected):
    assert verdicts(*resources).get("one-scale-set") == expected


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ([network("a", "172.16.0.0/12"), scale_set(subnet=subnet_in("a"))], "block"),
        ([network("a", "172.16.8.0/24", LATER), scale_set(subnet=LATER)], "block"),
        ([network("a", "172.17.0.0/16"), scale_set(subnet=LATER)], None),
        ([network("a", "172.16.0.0/16"), scale_set(subnet=subnet_in("b"))], None),
        ([network("a", "172.16.0.0/16"), scale_set("Standard_D8s_v5", subnet=LATER)], None),
        (
            [network("a", "172.16.0.0/16"), network("b", "10.0.0.0/8"), scale_set(subnet=LATER)],
            "not verified",
        ),
    ],
)
def test_rdma_machines_stay_out_of_azures_rdma_range(resources, expected):
    assert verdicts(*resources).get("rdma-address-range") == expected


@pytest.mark.parametrize(
    "unknown", [{"subnet": LATER}, {"capacity": LATER}, {"tags": LATER}, {"upgradePolicy": LATER}]
)
def test_an_unknown_field_hides_no_violation_in_another(unknown):
    assert verdicts(scale_set(zones=["1", "2"], **unknown))["one-zone"] == "block"


@pytest.mark.parametrize(
    "resource",
    [scale_set(zones=LATER), scale_set(zones=["1", LATER]), scale_set(LATER, zones=["1", "2"])],
)
def test_what_is_unknown_is_not_verified(resource):
    assert verdicts(resource)["one-zone"] == "not verified"


def test_an_exemption_needs_a_reason_and_covers_one_rule():
    def exempted(reason, **settings):
        tags = {"ndforge-exempt-one-zone": reason}
        return verdicts(scale_set(zones=["1", "2"], capacity=120, tags=tags), **settings).keys()

    assert exempted("independent inference nodes") == {"node-limit"}
    assert exempted(" ") == {"node-limit", "one-zone"}
    assert exempted("because", allowExemptions=False) == {"node-limit", "one-zone"}


def test_every_rule_has_samples():
    assert list(SAMPLES) == [rule.id for rule in RULES]


@pytest.mark.parametrize(
    ("size", "urn", "expected"),
    [
        (GB200, "microsoft-dsvm:ubuntu-hpc:2404-gb:1.0.0", {}),
        (H100, "microsoft-dsvm:ubuntu-hpc:2404-gb:1.0.0", {"image-matches-size": "block"}),
        (H100, "microsoft-dsvm:ubuntu-hpc:2404-rocm:1.0.0", {"image-matches-size": "block"}),
        ("Standard_ND96isr_MI300X_v5", "a:ubuntu-hpc:2404:1.0.0", {"image-matches-size": "block"}),
        ("Standard_HB176rs_v4", "almalinux:almalinux-hpc:9-hpc-gen2:1.0.0", {}),
        ("Standard_NC24ads_A100_v4", "canonical:ubuntu-24_04-lts:server:1.0.0", {}),
        ("Standard_D4s_v5", "canonical:ubuntu-24_04-lts:server:latest", {}),
        (
            H100,
            f"a:ubuntu-hpc:2404-gb:{LATER}",
            {"image-matches-size": "block", "pinned-image": "not verified"},
        ),
    ],
)
def test_image_and_size_agree(size, urn, expected):
    assert verdicts(vm(size, **image(urn))) == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("galleries/g/images/i", "warn"),
        ("galleries/g/images/i/versions/latest", "warn"),
        ("galleries/g/images/i/versions/1.0.0", None),
        ("images/i", None),
    ],
)
def test_a_gallery_image_is_pinned_by_its_version(path, expected):
    storage = {"imageReference": {"id": f"{CORP}/Microsoft.Compute/{path}"}}
    assert verdicts(vm(storageProfile=storage)).get("pinned-image") == expected


def test_the_driver_extension_stands_in_for_an_hpc_image():
    driver = {"extensionProfile": {"extensions": [{"type": "InfiniBandDriverLinux"}]}}
    assert verdicts(scale_set(profile=image("a:ubuntu:server:1.0.0") | driver)) == {}


@pytest.mark.parametrize(
    ("interfaces", "attached", "size", "expected"),
    [
        ([interface("a", LATER)], "a", H100, "not verified"),
        ([interface("a", {"id": LATER})], "a", H100, "block"),
        ([interface("a", {"id": LATER})], LATER, H100, "block"),
        ([interface("a", {"id": LATER})], "a", "Standard_D4s_v5", None),
        ([interface("a", {"id": LATER}), interface("b")], "b", H100, None),
        ([interface("a", {"id": LATER}), interface("b")], LATER, H100, "not verified"),
    ],
)
def test_a_public_address_is_followed_through_the_interface(interfaces, attached, size, expected):
    id_ = LATER if attached == LATER else f"{CORP}/Microsoft.Network/networkInterfaces/{attached}"
    machine = vm(size, networkProfile={"networkInterfaces": [{"id": id_}]})
    assert verdicts(*interfaces, machine).get("no-public-gpu-address") == expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"sourceAddressPrefix": "Internet"}, "block"),
        ({"sourceAddressPrefix": "AzureCloud"}, "block"),
        ({"sourceAddressPrefix": "::/0"}, "block"),
        ({"sourceAddressPrefix": None, "sourceAddressPrefixes": ["0.0.0.0/1", LATER]}, "block"),
        ({"destinationPortRange": "1-1024", "protocol": "*"}, "block"),
        ({"destinationPortRange": None, "destinationPortRanges": ["443", "22"]}, "block"),
        ({"destinationPortRange": "2222"}, None),
        ({"sourceAddressPrefix": "10.0.0.0/8"}, None),
        ({"sourceAddressPrefix": "VirtualNetwork"}, None),
        ({"access": "Deny", "sourceAddressPrefix": LATER}, None),
        ({"direction": "Outbound"}, None),
        ({"sourceAddressPrefix": LATER}, "not verified"),
    ],
)
def test_ssh_from_anywhere_in_any_spelling(changes, expected):
    alone = "azure-native:network:SecurityRule", ssh_rule(**changes)
    for resource in (alone, security_group(**changes)):
        assert verdicts(resource).get("no-ssh-from-anywhere") == expected


def test_a_security_rule_is_exempted_in_its_description():
    rule = ssh_rule(description="ndforge-exempt-no-ssh-from-anywhere: a public demo")
    assert verdicts(("azure-native:network:SecurityRule", rule)) == {}


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        ({"adminPassword": LATER}, "block"),
        (
            {"adminPassword": "x", "linuxConfiguration": {"disablePasswordAuthentication": True}},
            None,
        ),
        ({"adminPassword": "x", "windowsConfiguration": {"timeZone": "UTC"}}, None),
        ({"linuxConfiguration": LATER}, "not verified"),
        ({"adminPassword": "x", "windowsConfiguration": LATER}, "not verified"),
    ],
)
def test_password_login(profile, expected):
    assert verdicts(vm("Standard_D4s_v5", osProfile=profile)).get("no-password-login") == expected


@pytest.mark.parametrize(
    ("resources", "settings", "expected"),
    [
        ([scale_set(capacity=100)], {}, None),
        ([scale_set(capacity=2), vm("Standard_D4s_v5")], {"maxGpus": 16}, None),
        ([scale_set(capacity=2), vm("Standard_NC24ads_A100_v4")], {"maxGpus": 16}, "block"),
        ([scale_set(capacity=LATER), scale_set(capacity=3)], {"maxGpus": 16}, "block"),
        ([scale_set("Mix", "10", skuProfile=MIX)], {"maxGpus": 39}, "block"),
        ([scale_set(capacity=LATER)], {"maxGpus": 16}, "not verified"),
        ([vm("Standard_NC4as_T4_v3")], {"maxGpus": 4}, "block"),
        ([vm("Standard_NC4as_T4_v3")], {"maxGpus": 4, "gpusPerSize": {"nc4as_t4_v3": 1}}, None),
    ],
)
def test_the_gpu_ceiling_sums_the_stack(resources, settings, expected):
    assert verdicts(*resources, **settings).get("gpu-ceiling") == expected


def test_a_windows_image_may_have_a_password():
    server = image("MicrosoftSQLServer:sql2022-ws2022:sqldev-gen2:latest")
    assert verdicts(vm("Standard_D4s_v5", osProfile={"adminPassword": "x"}, **server)) == {}


def flexible(name, single=True):
    inputs = {
        "vmScaleSetName": name,
        "orchestrationMode": "Flexible",
        "singlePlacementGroup": single,
    }
    return scale_set()[0], inputs | {"zones": ["1", "2"]}


def member(name, zone="1"):
    id_ = LATER if name == LATER else f"{CORP}/Microsoft.Compute/virtualMachineScaleSets/{name}"
    return vm(virtualMachineScaleSet={"id": id_}, zones=[zone], tags=ONE_CLUSTER)


@pytest.mark.parametrize(
    ("resources", "blocked"),
    [
        ([flexible("a"), member("a"), member("a")], set()),
        ([flexible("a"), member(LATER), member(LATER, zone="2")], {"one-zone"}),
        ([flexible("a", single=False), member("a"), member("a")], {"single-placement-group"}),
        ([flexible("a"), flexible("b"), member("a"), member("b")], {"one-scale-set"}),
        ([member("theirs"), member("theirs", zone="2")], {"one-zone"}),
    ],
)
def test_vms_that_join_a_flexible_set_are_judged_together(resources, blocked):
    assert {rule for rule, verdict in verdicts(*resources).items() if verdict == "block"} == blocked


@pytest.mark.parametrize("rule", [rule.id for rule in RULES if rule.status])
def test_no_unknown_turns_a_violation_into_silence(rule):
    *earlier, (kind, inputs) = SAMPLES[rule][0]
    for variant in list(with_one_unknown(inputs))[1:]:
        assert rule in verdicts(*earlier, (kind, variant), maxGpus=MAX_GPUS), variant
