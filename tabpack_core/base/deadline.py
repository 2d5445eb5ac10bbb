"""The clock of one fit. It alone knows what finishing costs, and what each stage may take."""

import math
import time
from collections.abc import Callable
from typing import Literal

Proceed = Callable[[], bool]
Stage = Literal["encoding", "pairs", "selection", "metric", "refit", "prediction"]

# The most of the limit that each stage may take.
_SHARES: dict[Stage, float] = {
    "encoding": 0.2,
    "pairs": 0.15,
    "selection": 0.05,
    "metric": 0.1,
    "refit": 0.3,
    "prediction": 0.5,
}


def allowance(stage: Stage, limit: float | None) -> float:
    """Return the seconds that a stage may take."""
    return _SHARES[stage] * (limit or math.inf)


class Deadline:
    """Time used and left. Training leaves alone what the stages after it are expected to need."""

    def __init__(self, limit: float | None, clock: Callable[[], float] = time.monotonic) -> None:
        self.limit = limit
        self._expected: dict[Stage, float] = {}
        self._is_cancelled = False
        self._clock, self._start = clock, clock()

    def cancel(self) -> None:
        self._is_cancelled = True

    def elapsed(self) -> float:
        return self._clock() - self._start

    def left(self) -> float:
        """Seconds until the limit."""
        if self._is_cancelled:
            return -math.inf
        return math.inf if self.limit is None else self.limit - self.elapsed()

    def expect(self, stage: Stage, seconds: float) -> None:
        """Note how long a stage will take once training is over."""
        self._expected[stage] = seconds

    def done(self, *stages: Stage) -> None:
        """Keep no more time for these stages."""
        self._expected |= dict.fromkeys(stages, 0.0)

    def spare(self) -> float:
        """Seconds until finishing must begin. Some is kept back for what no one has timed."""
        return self.left() - sum(self._expected.values()) - min(0.02 * (self.limit or 0), 1.0)

    def begin(self, stage: Stage, part: float = 1.0) -> Proceed:
        """Start a `part` of a stage, and return a test to call between its pieces of work.

        The test says whether one more piece, as long as the last, would end in time.
        """
        last = self.left()
        end = max(last - part * allowance(stage, self.limit), 0) if self.limit else 0

        def proceed() -> bool:
            nonlocal last
            before, last = last, self.left()
            return self.limit is None or last - (before - last) > end

        return proceed

    def check(self) -> None:
        """Refuse to go on when the limit has passed and nothing has been trained."""
        if self.left() <= 0:
            raise self.too_short()

    def too_short(self) -> TimeoutError:
        return TimeoutError("time_limit ended before the first training step.")
