"""How long the loop waits, and how much it may do. Times are in seconds."""

from dataclasses import dataclass

MINUTE, HOUR, DAY = 60, 3600, 86_400


@dataclass(frozen=True)
class Limits:
    tick: float = 30
    # Longer than the gate's period, so that all nodes that fail together are seen before a repair.
    settle: float = 150
    silence: float = 10 * MINUTE
    together_within: float = 15 * MINUTE
    bad_new_nodes: int = 2
    repairs_of_a_node: int = 4  # in a day
    undecided_tests: int = 3
    first_pause: float = 5 * MINUTE  # after a setback; it doubles
    longest_pause: float = HOUR
    host_memory: float = 28 * DAY
    check_every: float = DAY

    def at_once(self, nodes: int) -> int:
        return max(1, nodes // 20)

    def repairs_a_day(self, nodes: int) -> int:
        return max(10, nodes // 5)

    def together(self, nodes: int) -> int:
        """So many failing nodes have one cause, which no repair of a node will mend."""
        return max(2, min(nodes, max(3, nodes // 10)))
