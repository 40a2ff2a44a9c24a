"""Run a Pulumi program on mocks, and see what it declared."""

import asyncio
import contextvars
from dataclasses import dataclass, field
from unittest import mock

import pulumi
from pulumi.runtime.mocks import MockMonitor
from pulumi.runtime.stack import run_pulumi_func

from ndforge.engine.kinds import kind_of
from support.builders import SUBSCRIPTION

CLIENT_ID = "11111111-2222-3333-4444-555555555555"
HEAD_ADDRESS = "10.42.0.4"
LOOP_ADDRESS = "10.42.0.5"
ENDPOINT_ADDRESS = "10.42.0.9"
MUNGE_KEY = "c3ludGhldGlj" * 10
_IDENTITY = {"clientId": CLIENT_ID, "principalId": CLIENT_ID[::-1]}


@dataclass
class Declared:
    urn_type: str
    name: str
    inputs: dict
    options: object

    @property
    def kind(self):
        return self.urn_type.rpartition(":")[2]


@dataclass
class Deployment(pulumi.runtime.Mocks):
    """`live` gives Azure's answer to each `get` function; an exception's text is its failure."""

    live: dict = field(default_factory=dict)
    declared: list = field(default_factory=list)
    warnings: list = field(default_factory=list)

    def all(self, kind):
        return [each for each in self.declared if each.kind == kind]

    def one(self, kind):
        [found] = self.all(kind)
        return found

    def new_resource(self, args):
        if args.typ.startswith("random:"):
            return "none", {"base64": MUNGE_KEY}
        if not args.typ.startswith("azure-native:"):
            return args.name, {}
        id_ = args.resource_id or kind_of(args.typ).id_of(args.inputs, SUBSCRIPTION.split("/")[2])
        outputs = {"name": id_.rpartition("/")[2], "ipAddress": "198.51.100.4", **_IDENTITY}
        if args.typ.endswith(":NetworkInterface"):
            address = LOOP_ADDRESS if id_.endswith("-repair-nic") else HEAD_ADDRESS
            outputs["ipConfigurations"] = [{"privateIPAddress": address}]
        if args.typ.endswith(":VirtualMachineScaleSet"):
            outputs["uniqueId"] = CLIENT_ID
        if args.typ.endswith(":AmlFilesystem"):
            outputs["clientInfo"] = {"mgsAddress": "10.42.15.4"}
        if args.typ.endswith(":PrivateEndpoint"):
            outputs["customDnsConfigs"] = [{"ipAddresses": [ENDPOINT_ADDRESS]}]
        # The SDK falls back on inputs, and `identity` comes back from Azure in another shape.
        return id_, outputs | {"identity": {}}

    def call(self, args):
        absent = OSError('Status=404 Code="ResourceGroupNotFound"')
        who = {"subscriptionId": SUBSCRIPTION.split("/")[2]}
        known = {"getClientConfig": who, "getClientToken": {}} | self.live
        answer = known.get(args.token.rpartition(":")[2], absent)
        return ({}, [("", str(answer))]) if isinstance(answer, Exception) else answer

    def run(self, program, config=None, project="lab", stack="dev", preview=False):
        def in_a_fresh_runtime():
            loop = asyncio.new_event_loop()
            asyncio.set_event_loop(loop)
            pulumi.runtime.settings.reset_options()
            pulumi.runtime.set_mocks(self, project, stack, preview, monitor=_Monitor(self))
            pulumi.runtime.settings.SETTINGS.engine.Log = self._log
            pulumi.runtime.set_all_config(config or {})
            try:
                loop.run_until_complete(run_pulumi_func(program))
            finally:
                # A refusal is raised above. The outputs that waited for it would each log it again.
                loop.set_exception_handler(lambda *_: None)
                loop.run_until_complete(loop.shutdown_default_executor())
                loop.close()

        # The SDK spends half its time on the URNs of aliases, which only old engines are sent.
        with mock.patch("pulumi.resource.collapse_alias_to_urn", lambda *_: ""):
            contextvars.Context().run(in_a_fresh_runtime)
        return self

    def _log(self, request):
        if request.severity == pulumi.runtime.proto.engine_pb2.WARNING:
            self.warnings.append(request.message)


class _Monitor(MockMonitor):
    """The stock mocks drop resource options and the chain of parents."""

    def __init__(self, mocks):
        super().__init__(mocks)
        self._chains = {}

    def RegisterResource(self, request):  # noqa: N802
        response = super().RegisterResource(request)
        if request.type != "pulumi:pulumi:Stack":
            chain = "$".join(filter(None, [self._chains.get(request.parent), request.type]))
            self._chains[response.urn] = chain
            sent = pulumi.runtime.rpc.deserialize_properties(request.object)
            inputs = {key: pulumi.runtime.rpc.unwrap_rpc_secret(each) for key, each in sent.items()}
            self.mocks.declared.append(Declared(chain, request.name, inputs, request))
        return response
