"""A fit's rows as its networks see them: one table, and each fold's own view of the targets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tabpack_core.base.deadline import Deadline
from tabpack_core.base.resources import check_free_memory
from tabpack_core.base.table import Inputs
from tabpack_core.base.targets import Task
from tabpack_core.base.threads import ParallelMap
from tabpack_core.data.encoder import Encoder
from tabpack_core.data.encoding import TrainingColumns, encode_table
from tabpack_core.data.reader import Reader
from tabpack_core.data.rows import Rows
from tabpack_core.data.search import StatisticSearch
from tabpack_core.fitting.splits import Split
from tabpack_core.nn.batches import DeviceTable, Fold


class EncodedRows:
    """The `table` has the training `rows`, and then any `extra` ones, which only validate.

    The `encoder` has every statistic that some fold chose, fitted on all training rows. A fold's
    networks see instead those that it chose, fitted on its own, and zeros for the others.
    """

    def __init__(
        self,
        columns: TrainingColumns,
        rows: Rows,
        extra: Rows | None,
        units: np.ndarray | None,
        splits: Sequence[Split],
        task: Task,
        deadline: Deadline,
        parallel: ParallelMap,
        device: str,
    ) -> None:
        n, search = len(rows), StatisticSearch(columns, units, deadline)
        self.task = task.scaled_to(rows.y)
        self._whole = whole = self.task.encode(rows.y, rows.weights)
        parts = [rows.take(split.train) for split in splits]
        self._targets = [self.task.scaled_to(part.y).encode(part.y, part.weights) for part in parts]
        chosen = [
            search.choose(split.train, target, deadline.begin("pairs", 1 / len(splits)))
            for split, target in zip(splits, self._targets, strict=True)
        ]
        keys = dict.fromkeys(key for own in chosen for key in own)
        is_whole = len(splits) == 1 and len(splits[0].train) == n
        fitted = (
            chosen[0] if is_whole else {key: search.fit(key, np.arange(n), whole) for key in keys}
        )
        shared = columns.encoder.statistics
        self.encoder = replace(
            columns.encoder, statistics=[*shared, *(own for own, _ in fitted.values())]
        )
        self.layout = self.encoder.layout(task.loss.n_outputs)

        sources = [(columns.read, n, [features for _, features in fitted.values()])]
        if extra is not None:
            reader = Reader(self.encoder.columns, extra.X)
            sources.append((lambda part: reader.read(extra.index[part]), len(extra), []))
        table = encode_table(self.encoder, sources, columns.transforms, deadline, parallel)
        self._table, self.table, self._splits = table, DeviceTable(table, device), splits

        places = self.encoder.statistic_places[len(shared) :]
        self._unseen = [
            [p for key, at in zip(keys, places, strict=True) if key not in own for p in at]
            for own in chosen
        ]
        self._statistics = [
            [*shared, *((own if key in own else fitted)[key][0] for key in keys)] for own in chosen
        ]
        self.fold_table = self.table
        if keys and not is_whole:
            everywhere = np.concatenate(places)
            check_free_memory(
                4 * len(splits) * len(self.table) * len(everywhere), "The folds' statistics"
            )
            views = np.zeros((len(splits), len(self.table), len(everywhere)), np.float32)
            for view, own in zip(views, chosen, strict=True):
                for key, at in zip(keys, places, strict=True):
                    if key in own:
                        into = np.isin(everywhere, at)
                        view[:n, into], view[n:, into] = (
                            own.pop(key)[1].T,
                            table.numeric[0, n:][:, at],
                        )
            self.fold_table = self.table.with_views(views, everywhere)
        self.is_later = np.zeros(len(self.table), bool)
        """Whether a fold holds the row from after the end of its training rows."""
        if self.encoder.calendars:
            self._mark_later_rows(columns, extra)

    def _mark_later_rows(self, columns: TrainingColumns, extra: Rows | None) -> None:
        """As a later row will be to the refit, so is one that a fold holds from after its end."""
        encoder, splits = self.encoder, self._splits
        is_later = np.zeros((len(splits), len(self.table), len(encoder.calendars)), bool)
        for at, calendar in enumerate(encoder.calendars):
            times, column = columns.column(calendar.column), encoder.columns[calendar.column]
            if extra is not None:
                reader = Reader([replace(column, position=0)], extra.X.iloc[:, [column.position]])
                times = np.append(times, reader.read(extra.index).numbers)
            for own, split in zip(is_later, splits, strict=True):
                known = times[split.train]
                end = known.max(where=known <= calendar.end, initial=calendar.start)
                own[:, at] = calendar.is_later(times, end)
        for own, split in zip(is_later, splits, strict=True):
            held = np.append(split.held, np.arange(len(columns), len(self.table)))
            self.is_later[held] |= own[held].any(1)
        self.fold_table = self.fold_table.with_dates(encoder.telling, is_later)
        self.table = self.table.with_dates(encoder.telling, np.zeros_like(is_later[:1]))

    def inputs(self, rows: np.ndarray) -> Inputs:
        """Return some `rows` of the table as a refit has seen them."""
        transforms, numeric, *others = self._table
        own = {name: values[rows].T for name, values in zip(transforms, numeric, strict=True)}
        return Inputs(own, *(values[rows].T for values in others))

    def fold_encoder(self, at: int) -> Encoder:
        """Return an encoder that gives a fold's networks nothing from the rows that it held."""
        return replace(self.encoder, statistics=self._statistics[at])

    def folds(self, held: Sequence[np.ndarray], rng: np.random.Generator) -> list[Fold]:
        """Return the folds, each of which is to predict its `held` rows of the table."""
        parts = zip(self._splits, self._targets, held, self._unseen, strict=True)
        return [Fold(s.train, rng.permutation(s.train), t, h, u) for s, t, h, u in parts]

    def all_rows(self, rng: np.random.Generator) -> list[Fold]:
        """Return the one fold of a refit."""
        rows = np.arange(len(self._whole))
        return [Fold(rows, rng.permutation(rows), self._whole, rows[:0], [])]
