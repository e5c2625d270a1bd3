"""What every benchmark returns."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One measurement beside its baseline, which is a peer's figure or a limit, as `against` says."""

    name: str
    ours: float
    baseline: float
    unit: str
    against: str
    higher_is_better: bool

    @property
    def ratio(self) -> float:
        """Above 1, we lead."""
        top, bottom = (self.ours, self.baseline) if self.higher_is_better else (self.baseline, self.ours)
        if top == bottom:
            return 1.0
        return top / bottom if bottom else math.inf
