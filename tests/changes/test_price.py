"""The price that `up` states before it asks."""

from ndforge.changes.step import Step
from ndforge.preflight.cost import planned_price
from support.builders import H100

POOL = "urn:pulumi:dev::lab::ndforge:index:GpuPool$azure-native:compute:VirtualMachineScaleSet::n"
AKS = "urn:pulumi:dev::lab::ndforge:index:AksGpuPools$azure-native:{}::p"


def test_it_is_that_of_all_nodes_after_the_change_at_the_users_own_rate():
    old, new = ({"sku": {"name": H100, "capacity": count}} for count in (2.0, 5.0))
    assert planned_price([Step("update", POOL, old, new)], 60) == (
        "The GPU nodes will cost $300.00 an hour, or $219,000 a month, at your own rate."
    )
    assert planned_price([Step("delete", POOL, old)], 60) == ""


def test_old_and_new_pools_on_aks_add_up_and_one_with_no_price_makes_it_a_floor():
    template = {"resources": [{"properties": {"vmSize": H100, "count": 1}}]}
    steps = [
        Step("same", AKS.format("containerservice:AgentPool"), new={"vmSize": H100, "count": 2}),
        Step(
            "create", AKS.format("resources:Deployment"), new={"properties": {"template": template}}
        ),
    ]
    assert "will cost $294.96 an hour" in planned_price(steps, None)
    other = Step("create", steps[0].urn, new={"vmSize": "Standard_ND46s_H100_v5", "count": 1})
    assert "will cost at least $294.96 an hour" in planned_price([*steps, other], None)
