"""The clock of one fit."""

import math
import time
from collections.abc import Callable


class Budget:
    """Time used and left. `reserve` is what finishing will cost, which training leaves alone."""

    def __init__(self, limit: float | None, clock: Callable[[], float] = time.monotonic) -> None:
        self.limit = limit
        # Something is always kept back, for what no one has timed.
        self.reserve = min(0.02 * (limit or 0), 1.0)
        self._is_cancelled = False
        self._clock = clock
        self._start = clock()

    def cancel(self) -> None:
        self._is_cancelled = True

    def elapsed(self) -> float:
        return self._clock() - self._start

    def left(self) -> float:
        """Seconds until the limit."""
        if self._is_cancelled:
            return -math.inf
        return math.inf if self.limit is None else self.limit - self.elapsed()

    def allows(self, seconds: float = 0.0) -> bool:
        """Whether work that takes `seconds` still leaves time to finish."""
        return self.left() > self.reserve + seconds

    def share(self, fraction: float) -> Callable[[], bool]:
        """Return a test to call between pieces of work that may take that share of the limit.

        It says whether one more piece, as long as the last, would end in time.
        """
        last = self.left()
        end = max(last - fraction * (self.limit or 0), 0)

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
