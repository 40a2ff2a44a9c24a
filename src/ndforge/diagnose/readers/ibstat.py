"""`ibstat` and `ibstatus`."""

import re
from collections.abc import Iterator

from ndforge.diagnose.expectations import Expectations
from ndforge.diagnose.readers.common import rounds, sections
from ndforge.diagnose.report import cut_off
from ndforge_node.checks import infiniband
from ndforge_node.checks.infiniband import Port
from ndforge_node.checks.outcomes import unknown
from ndforge_node.findings import Finding, Status

_DEVICE = re.compile(
    r"^[ \t]*(?:CA:? '(?P<adapter>[^'\n]*)"
    r"|Infiniband device '(?P<device>[^'\n]*)(?:' port (?P<port>\d+))?)",
    re.MULTILINE,
)
_PORT = re.compile(r"^[ \t]*Port (\d+):", re.MULTILINE)
_FIELD = re.compile(
    r"^[ \t]*(state|rate|link[ _]layer):[ \t]*(?:\d: )?(\S+)", re.MULTILINE | re.IGNORECASE
)
_LINK_LAYERS = {"InfiniBand": "InfiniBand", "IB": "InfiniBand", "Ethernet": "Ethernet"}


def judge(text: str, expected: Expectations) -> Iterator[Finding]:
    for listed in rounds(_ports(text), lambda port: port.name):
        ports = [port for port in listed if port.link_layer != "Ethernet"]
        size = expected.size
        if unread := [port.name for port in listed if port.link_layer is None]:
            yield cut_off("ibstat", f"it shows no link layer for {', '.join(unread)}")
        elif size:
            yield from infiniband.judge_count(ports, size.ib_ports)
        if ports:
            yield from infiniband.judge_links(ports, size.ib_floor_gbps if size else None)
        elif not size:
            # This is a RoCE host, whose dead ports matter, or a VM that has lost its InfiniBand.
            yield from (f for f in infiniband.judge_links(listed, None) if f.status is Status.FAIL)
            yield unknown("ib-ports", "InfiniBand ports", "every port is Ethernet", "pass --size")


def _ports(text: str) -> Iterator[Port]:
    for heading, body in sections(_DEVICE, text):
        if heading["adapter"] is None:
            yield _port(f"{heading['device']}:{heading['port'] or 1}", body)
            continue
        ports = [(number[1], fields) for number, fields in sections(_PORT, body)]
        for number, fields in ports or [("1", "")]:
            yield _port(f"{heading['adapter']}:{number}", fields)


def _port(name: str, text: str) -> Port:
    # In reverse, so that the port's own lines win over whatever was pasted after them.
    fields = {key.lower().replace("_", " "): value for key, value in reversed(_FIELD.findall(text))}
    rate = re.fullmatch(r"[0-9]{1,5}(\.[0-9]+)?", fields.get("rate", ""))
    return Port(
        name,
        link_layer=_LINK_LAYERS.get(fields.get("link layer", "")),
        state=fields.get("state", "").upper() or None,
        rate_gbps=float(rate[0]) if rate else None,
    )
