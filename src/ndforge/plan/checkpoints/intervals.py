"""The best time between checkpoints, and what is lost at any other. All times are seconds."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class WasteModel:
    stall: float
    upload: float
    mtbf: float
    restart: float

    @property
    def young(self) -> float:
        return math.sqrt(2 * self.stall * self.mtbf)

    @property
    def daly(self) -> float:
        x = self.stall / (2 * self.mtbf)
        return self.young * (1 + math.sqrt(x) / 3 + x / 9) - self.stall if x < 1 else self.mtbf

    @property
    def best(self) -> float:
        """Saves that come faster than they upload are dropped, and stall training for nothing."""
        return max(self.daly, self.upload)

    def textbook_waste(self, interval: float) -> float:
        """The share of time spent saving, redoing and restarting, to first order."""
        redone = max(interval, self.upload) / 2
        return min(1.0, self.stall / interval + (redone + self.restart) / self.mtbf)

    def waste(self, interval: float) -> float:
        """A checkpoint is safe only once uploaded, so each failure loses an upload's time too."""
        return min(1.0, self.textbook_waste(interval) + self.upload / self.mtbf)

    def mtbf_for(self, waste: float) -> float:
        """The time between failures at which the best interval loses just `waste`."""
        setback = self.restart + self.upload
        # Young's waste, sqrt(2C/T) + R/T, is a quadratic in the root of T.
        root = math.sqrt(2 * self.stall)
        young = root * (root + math.sqrt(2 * self.stall + 4 * setback * waste)) / (2 * waste)
        interval = max(young, self.upload)
        return (interval / 2 + setback) / (waste - self.stall / interval)
