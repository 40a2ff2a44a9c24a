"""A project whose cluster stands in the rehearsal's Azure, put there without the Pulumi CLI."""

import contextlib
import copy
import functools
import json
import os
import uuid
from unittest import mock

from ndforge import scaffold
from ndforge.arm.properties import flatten
from ndforge.engine.kinds import kind_of
from ndforge.engine.project import Project
from ndforge.engine.stack import Stack
from ndforge.engine.state import SCALE_SET
from ndforge.naming import EXTENSION
from ndforge.rehearsal.cloud import Cloud
from ndforge.rehearsal.market import Market
from ndforge.rehearsal.scenario import Scenario
from ndforge.rehearsal.server import serving
from ndforge_components import Cluster
from support.builders import SUBSCRIPTION, config, ndforge, spec
from support.mocks import HEAD_ADDRESS, Deployment

NAME = "lab-dev"  # of the cluster and of its resource group


@functools.cache
def _declared(keys):
    """What the real components ask Azure for, by id."""
    wanted = spec(**json.loads(keys) | {"preflight": "off"})
    resources = {}
    for each in Deployment().run(lambda: Cluster("cluster", wanted)).declared:
        token = each.urn_type.rpartition("$")[2]
        if token.startswith("azure-native:") and not each.kind.startswith("Role"):
            kind = kind_of(token)
            body = {key: value for key, value in each.inputs.items() if key not in kind.path_inputs}
            resources[kind.id_of(each.inputs, SUBSCRIPTION.split("/")[2])] = flatten(body)
    return json.loads(json.dumps(resources), parse_float=lambda text: int(float(text)))


class Deployed:
    """`hook` may be replaced at any time. It is entered around each call to Azure."""

    def __init__(self, folder, stack, keys, observer=None):
        self.root = folder / "lab"
        self.data = folder / "data"
        self.keys = {"nodes": 2} | keys
        scaffold.write_project(self.root, "lab", config(**self.keys))
        self.stack_file = self.root / "stacks" / "Pulumi.dev.yaml"
        self.cloud = Cloud(folder / "azure.json", Market(Scenario()))
        if observer:
            self.cloud.compute.observer = lambda guests: observer(without_the_loop(guests))
        self.hook = contextlib.nullcontext
        self.calls = []
        self.endpoint = stack.enter_context(serving(self.cloud, self._around))

    def _around(self, call):
        self.calls.append(call)
        return self.hook(call)

    def configure(self, **keys):
        """Edit the stack's config."""
        self.keys |= keys
        self.stack_file.write_text(json.dumps({"config": config(**self.keys)}))

    def up(self, **keys):
        """As `ndforge up` would, with these keys changed first."""
        if keys:
            self.configure(**keys)
        # The count changes nothing else, so all counts share one run of the program.
        resources = copy.deepcopy(_declared(json.dumps(self.keys | {"nodes": 2}, sort_keys=True)))
        machines = {id_: resources.pop(id_) for id_ in list(resources) if _is_machine(id_)}
        for id_, body in resources.items():
            if id_.endswith("-head-nic"):
                body["ipConfigurations"][0]["privateIPAddress"] = HEAD_ADDRESS
        self.cloud.adopt(
            {id_: body for id_, body in resources.items() if "/extensions/" not in id_}
        )
        for id_, body in sorted(machines.items(), key=lambda each: "sku" in each[1]):
            if "sku" in body:
                self.scale_set_id = id_
                body["sku"]["capacity"] = self.keys["nodes"]
                self.cloud.put(id_, body)
            elif self.cloud.has(id_) and "userData" in body:
                self.cloud.patch(id_, {"userData": body["userData"]})  # its custom data is fixed
            else:
                self.cloud.put(id_, body)

    def scenario(self, **keys):
        self.cloud.market = Market(Scenario(**keys))

    def guests(self):
        """The head and the nodes, as the rehearsal has them."""
        return without_the_loop(self.cloud.compute.guests())

    @property
    def environment(self):
        return {
            "NDFORGE_ARM_ENDPOINT": self.endpoint,
            "ARM_SUBSCRIPTION_ID": SUBSCRIPTION.split("/")[2],
            "XDG_DATA_HOME": str(self.data),
        }

    @contextlib.contextmanager
    def entered(self):
        """In the project's folder, and pointed at this Azure."""
        with mock.patch.dict(os.environ, self.environment), contextlib.chdir(self.root):
            yield

    def ndforge(self, *arguments):
        """Run the command in this process. Gives `.code`, `.out` and `.err`."""
        with self.entered(), mock.patch("ndforge.cli.stacks.open_stack", self._open_stack):
            return ndforge(*arguments)

    def _open_stack(self, *_, **__):
        return FileOnlyStack(self)

    def json(self, *arguments):
        done = self.ndforge(*arguments, "--json")
        assert done.out, done.err
        return json.loads(done.out)


class FileOnlyStack(Stack):
    """The real config file. In place of Pulumi's state, `lab.in_state` gets the scale set."""

    def __init__(self, lab):
        self.project, self.name, self.run = Project.find(lab.root), "dev", uuid.uuid4().hex
        self._lab = lab

    def state(self):
        made = self._lab.cloud.get(self._lab.scale_set_id)
        script = getattr(self._lab, "extension_scripts", {}).get("node")
        extensions = [{"name": EXTENSION, "protectedSettings": {"script": script}}]
        inputs = {"virtualMachineProfile": {"extensionProfile": {"extensions": extensions}}}
        entry = {"type": SCALE_SET, "custom": True, "id": made["id"], "inputs": inputs}
        return {"resources": [entry | {"outputs": made}]}

    def cancel(self):
        """There is no Pulumi, so no lock of its own."""

    def refresh(self, resource_id):
        self._lab.in_state = self._lab.cloud.get(resource_id)


def without_the_loop(guests):
    """Tests run the repair loop as a process, and boot no machine for it."""
    return [guest for guest in guests if not guest.name.endswith("-repair")]


def _is_machine(resource_id):
    return resource_id.split("/")[-2] in ("virtualMachines", "virtualMachineScaleSets")
