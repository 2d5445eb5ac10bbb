"""From raw numbers and codes to members' inputs. Training, prediction and ONNX all run this."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tabpack_core.base.arrays import take
from tabpack_core.base.table import Inputs, Layout
from tabpack_core.data.calendar import TELLING, Calendar
from tabpack_core.data.columns import Column
from tabpack_core.data.formulas import Formulas
from tabpack_core.data.levels import Category
from tabpack_core.data.numeric import Numbers
from tabpack_core.data.reader import Raw
from tabpack_core.data.sparse import Bag, find_bag
from tabpack_core.data.statistics import Statistic, pair_keys

# Every step updates all learned vectors, so only the most frequent levels have one.
_MAX_EMBEDDED = 4096


@dataclass(frozen=True)
class Encoder:
    """The fitted `columns`, in the order that members see. `numbers` has the numeric ones.

    Among the numeric inputs, a column's statistics follow it. Then come pairs, calendars and gaps.
    """

    columns: list[Column]
    numbers: Numbers
    statistics: Sequence[Statistic] = ()
    calendars: Sequence[Calendar] = ()
    gaps: Formulas = field(default_factory=Formulas.fit)
    contrasts: Formulas = field(default_factory=Formulas.fit)
    background: Raw | None = None
    """Made-up rows, against which a prediction is explained."""

    def layout(self, n_outputs: int) -> Layout:
        counts = self._slot_counts[self._slot_counts > 0]
        levels = tuple(
            min(len(column.levels), _MAX_EMBEDDED) + 1 for column in self.many_levels.values()
        )
        n_statistics = sum(len(statistic.table) for statistic in self.statistics)
        sizes = n_outputs, n_statistics, len(self.contrasts)
        return Layout(len(self._numeric_order), tuple(counts.tolist()), levels, *sizes)

    @cached_property
    def texts(self) -> list[int]:
        """The columns that have bags of words."""
        return [at for at, c in enumerate(self.columns) if isinstance(c, Category) and c.n_words]

    @cached_property
    def bag(self) -> Bag | None:
        return find_bag(self.columns)

    @property
    def n_columns(self) -> int:
        """Those of the user's table."""
        return self.bag.width if self.bag else len(self.columns)

    @cached_property
    def many_levels(self) -> dict[int, Category]:
        categories = {i: c for i, c in enumerate(self.columns) if isinstance(c, Category)}
        return {i: c for i, c in categories.items() if len(c.levels) > c.n_one_hot}

    @cached_property
    def places(self) -> np.ndarray:
        """Each column's place among the numbers, or among the categories."""
        return np.where(self._is_number, self._is_number.cumsum(), (~self._is_number).cumsum()) - 1

    @cached_property
    def _is_number(self) -> np.ndarray:
        return np.array([not isinstance(column, Category) for column in self.columns])

    @cached_property
    def _one_hot(self) -> np.ndarray:
        """[2, categories, 1]: the number of one-hot levels, and whether code 0 is flagged."""
        pairs = [(c.n_one_hot, c.flags_missing) for c in self.columns if isinstance(c, Category)]
        return np.array(pairs, np.int64).reshape(-1, 2).T[..., None]

    @cached_property
    def _slot_counts(self) -> np.ndarray:
        counts = np.zeros(len(self.columns), np.int64)
        counts[self._is_number] = self.numbers.slot_counts
        counts[~self._is_number] = self._one_hot.sum(0)[:, 0]
        # A table with no usable column still needs one input, which stays zero.
        counts[0] += not (counts.any() or len(self._numeric_order))
        return counts

    @cached_property
    def _slotted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The places of the numbers and of the categories that have slots, and their order."""
        columns = [np.flatnonzero(self._slot_counts * (self._is_number == k)) for k in (1, 0)]
        return self.places[columns[0]], self.places[columns[1]], np.concatenate(columns).argsort()

    @property
    def statistic_places(self) -> list[np.ndarray]:
        """Where each statistic's features are among the numeric inputs."""
        sizes = [len(self.numbers.transformed), *(len(item.table) for item in self.statistics)]
        return np.split(self._numeric_order.argsort(), np.cumsum(sizes))[1:-1]

    @cached_property
    def _numeric_order(self) -> np.ndarray:
        return np.argsort(self._owners, kind="stable")

    @cached_property
    def _owners(self) -> list[int]:
        """The one column behind each numeric input, or else the number of columns."""
        owners: list[int] = np.flatnonzero(self._is_number)[self.numbers.transformed].tolist()
        for item in self.statistics:
            owners += [len(self.columns) if item.columns[1:] else item.columns[0]] * len(item.table)
        n_others = sum(1 + len(calendar.parts) for calendar in self.calendars) + len(self.gaps)
        return owners + [len(self.columns)] * n_others

    @cached_property
    def telling(self) -> np.ndarray:
        """[numeric inputs, calendars]: whether an input tells which day it is."""
        telling = np.column_stack(
            [np.isin(self._owners, [c.column, *c.proxies]) for c in self.calendars]
        )
        parts = [(at, p) for at, own in enumerate(self.calendars) for p in ["is_known", *own.parts]]
        for place, (at, part) in enumerate(parts, len(telling) - len(self.gaps) - len(parts)):
            telling[place, at] = part in TELLING
        return np.asarray(telling[self._numeric_order], np.float32)

    def times(self, raw: Raw) -> list[np.ndarray]:
        """Return the [1, rows] seconds of each calendar."""
        return [raw.numbers.take([self.places[own.column]], 0) for own in self.calendars]

    def encode(self, raw: Raw, transforms: Sequence[str], own: Sequence[np.ndarray] = ()) -> Inputs:
        """Return the rows' inputs. Training rows bring their `own` of the last statistics."""
        others, times = self.statistics[: len(self.statistics) - len(own)], self.times(raw)
        features = [*(self._look_up(statistic, raw) for statistic in others), *own]
        features += [calendar(t) for calendar, t in zip(self.calendars, times, strict=True)]
        features += [self.gaps(raw.numbers)] if self.gaps else []
        numeric = self.numbers.transform(raw.numbers, transforms)
        if features:
            joined = {name: np.concatenate([x, *features]) for name, x in numeric.items()}
            numeric = {name: x.take(self._numeric_order, 0) for name, x in joined.items()}
        shown = None
        for at, calendar in enumerate(self.calendars):
            keep = 1 - self.telling[:, at, None] * calendar.is_later(times[at])
            shown = keep if shown is None else shown * keep
        numbers, categories, order = self._slotted
        slots = [self.numbers.slots(raw.numbers, numbers)] if len(numbers) else []
        codes, (n_one_hot, flags) = raw.codes.take(categories, 0), self._one_hot[:, categories]
        slots.append(codes * (codes <= n_one_hot) + (codes == 0) * (n_one_hot + 1) * flags)
        levels = raw.codes.take(self.places[list(self.many_levels)], 0)
        contrasts = self.contrasts(raw.numbers) if self.contrasts else raw.numbers.take([], 0)
        levels = levels * (levels <= _MAX_EMBEDDED)
        return Inputs(numeric, np.concatenate(slots).take(order, 0), levels, contrasts, shown)

    def _look_up(self, statistic: Statistic, raw: Raw) -> np.ndarray:
        if statistic.of_words:
            return statistic.weigh(raw.bags[self.texts.index(statistic.columns[0])])
        places = self.places[list(statistic.columns)]
        if self._is_number[statistic.columns[0]]:
            values = raw.numbers.take(places, 0)
            if statistic.keys.dtype.kind == "f":
                features = statistic.interpolate(self.numbers.scaled(values, places))
            else:
                features = statistic.look_up(values)
            return np.where(np.isnan(values), np.float32(0), features)
        codes = [raw.codes.take([place], 0) for place in places]
        if codes[1:]:
            return statistic.look_up(pair_keys(*codes))
        return take(statistic.table, codes[0].take(0, 0), 1)
