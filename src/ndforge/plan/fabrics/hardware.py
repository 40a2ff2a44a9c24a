"""Switches, plugs and racks."""

from dataclasses import dataclass, replace

from ndforge.errors import ArgumentError
from ndforge.plan.amounts import Amount, count

TWIN_OSFP = "OSFP twin-port finned"  # every switch cage holds two ports
FLAT_OSFP = "OSFP flat-top"
_ADAPTER_ENDS = {"osfp": FLAT_OSFP, "qsfp112": "QSFP112"}
_QSFP112_GBPS = 400
# So that each of 8 rails gets whole cages of a lone switch.
_RADIX_STEP = 16


@dataclass(frozen=True)
class Hardware:
    switch: str
    radix: int
    port_gbps: int
    switches_per_rack: int
    adapter_end: str = FLAT_OSFP
    nodes_per_rack: int = 4


QUANTUM_2 = Hardware("quantum-2", radix=64, port_gbps=400, switches_per_rack=16)
QUANTUM_X800 = Hardware("quantum-x800", radix=144, port_gbps=800, switches_per_rack=8)
_SWITCHES = {each.switch: each for each in (QUANTUM_2, QUANTUM_X800)}


def choose(switch: str, radix: Amount | None, adapter: str, nodes_per_rack: Amount) -> Hardware:
    model = _SWITCHES.get(str(switch).strip().lower())
    if model is None:
        fix = f"give {' or '.join(_SWITCHES)}; for another number of ports, set the radix too"
        raise ArgumentError("switch", switch, "there is no such model", fix=fix)
    end = _ADAPTER_ENDS.get(str(adapter).strip().lower())
    if end is None:
        fix = f"give {' or '.join(_ADAPTER_ENDS)}"
        raise ArgumentError("adapter", adapter, "there is no such cage", fix=fix)
    if end != FLAT_OSFP and model.port_gbps > _QSFP112_GBPS:
        problem = f"it carries {_QSFP112_GBPS} Gb/s, and a {model.switch} port {model.port_gbps}"
        raise ArgumentError("adapter", adapter, problem, fix="give osfp")
    ports = model.radix if radix is None else count("radix", radix, most=512)
    if ports % _RADIX_STEP:
        problem = f"it is not a multiple of {_RADIX_STEP}"
        fix = "count ports, not cages: such as 64 or 128"
        raise ArgumentError("radix", radix, problem, fix=fix)
    per_rack = count("nodes_per_rack", nodes_per_rack, most=48)
    return replace(model, radix=ports, adapter_end=end, nodes_per_rack=per_rack)
