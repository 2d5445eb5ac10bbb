"""Which rows train and which validate, in each fold."""

import copy
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tabpack_core.base.settings import MAX_FOLDS
from tabpack_core.data.rows import Rows
from tabpack_core.data.sparse import original


class Split(NamedTuple):
    """Rising positions of rows."""

    train: np.ndarray
    held: np.ndarray


def run_splitter(cv: Any, rows: Rows) -> list[Split]:
    """Return the folds of a splitter or of a list. One that has too few rows makes fewer."""
    X, groups = rows.X, rows.groups
    # A splitter sees the whole frame. Rows of weight zero borrow a neighbour's target and group.
    nearest = rows.index.searchsorted(np.arange(len(X))).clip(max=len(rows) - 1)
    y, groups = rows.y[nearest], None if groups is None else groups[nearest]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            pairs = [
                *islice(
                    cv if isinstance(cv, Iterable) else cv.split(original(X), y, groups),
                    MAX_FOLDS + 1,
                )
            ]
        splits = [
            Split(*(np.unique(np.arange(len(X))[np.asarray(p)]) for p in pair)) for pair in pairs
        ]
    except (IndexError, TypeError, ValueError) as error:
        if (
            re.search("greater than the number|Too many splits", str(error))
            and getattr(cv, "n_splits", 0) > 2
        ):
            (cv := copy.copy(cv)).n_splits -= 1
            return run_splitter(cv, rows)
        raise ValueError(f"cv cannot split these rows: {error}") from error
    if not 0 < len(splits) <= MAX_FOLDS:
        raise ValueError(f"cv must give from 1 to {MAX_FOLDS} folds.")
    if any(np.isin(*split).any() for split in splits):
        raise ValueError("cv gives a fold that validates on some of its own training rows.")
    return splits


def check_holds_all(splits: list[Split], rows: Rows) -> None:
    """Refuse folds that leave some of `rows` with no out-of-fold prediction."""
    if count := np.isin(rows.index, np.concatenate([s.held for s in splits]), invert=True).sum():
        raise ValueError(
            "A bag needs an out-of-fold prediction for every row, but cv never validates on "
            f"{count:,} of them. For folds in time, use AutoGluon's validation_structure."
        )


def restrict(splits: list[Split], rows: Rows) -> list[Split]:
    """From positions in the frame to positions among `rows`."""
    kept = [
        Split(*(np.flatnonzero(np.isin(rows.index, part)) for part in split)) for split in splits
    ]
    if not (kept := [split for split in kept if all(map(len, split))]):
        raise ValueError("cv gives no fold that has both training and validation rows.")
    return kept


def find_units(rows: Rows, copies: np.ndarray | None) -> np.ndarray | None:
    """Return for each row the first of those that must stay with it: its group and its copies."""
    if rows.groups is None or rows.groups.min() == rows.groups.max():
        return copies
    labels, n = rows.groups, int(rows.groups.max()) + 1
    if copies is not None:
        links = coo_array((np.ones(len(rows), bool), (labels, labels[copies])), (n, n))
        n_merged, merged = connected_components(links, directed=False)
        # Copies that chain most groups together would leave nothing to split.
        labels = merged[labels] if n_merged > n / 2 else labels
    _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.asarray(firsts[inverse])


def deal(
    rows: Rows, units: np.ndarray | None, n_folds: int, rng: np.random.Generator
) -> list[Split]:
    """Deal whole units into folds that are alike in size and in their targets."""
    everything = np.arange(len(rows))
    units = everything if units is None else units
    firsts = np.flatnonzero(units == everything)
    y, sizes = rows.y[firsts], np.bincount(units)[firsts]
    if y.dtype.kind == "i" and rows.y.any():
        # Each fold needs two classes to tell apart. A group counts for every class that it has.
        counts = np.bincount(np.unique(rows.y * len(rows) + units) // len(rows))
        n_folds = min(n_folds, max(np.sort(counts)[-2], 2))
    if (n_folds := min(n_folds, len(firsts))) == 1:
        return [Split(everything, everything)]
    order = np.lexsort([rng.random(len(firsts)), y, -np.log2(sizes).astype(int)])
    # Each class goes round the folds in turn, so that even one of two units is always trained on.
    folds = np.empty(len(rows), int)
    folds[firsts[order]] = np.arange(len(firsts)) % n_folds
    if y.dtype.kind == "f":  # Or the first fold would get the lowest of every round.
        rounds = np.tile(np.arange(n_folds), (len(firsts) // n_folds + 1, 1))
        folds[firsts[order]] = rng.permuted(rounds, axis=1).ravel()[: len(firsts)]
    return [
        Split(*map(np.flatnonzero, (folds[units] != k, folds[units] == k))) for k in range(n_folds)
    ]


def hold_out(
    rows: Rows, units: np.ndarray | None, at_most: float, rng: np.random.Generator
) -> Split:
    """Hold out whole units that are spread evenly over the sorted target."""
    everything = np.arange(len(rows))
    firsts = everything if units is None else np.flatnonzero(units == everything)
    wanted, mean_size = min(max(min(len(rows) / 5, 2500), len(rows) / 10), at_most), 1.0
    if units is not None:  # A unit that is most of the table must train.
        sizes = np.bincount(units)[firsts]
        is_small = sizes <= max(2 * wanted, sizes.min())
        firsts, mean_size = firsts[is_small], sizes[is_small].mean()
    n, y, count = len(firsts), rows.y[firsts], max(int(wanted / mean_size), 1)
    order = rng.choice(n, min(n, 20 * count), replace=False)
    order = order[np.argsort(y[order], kind="stable")]
    if y.dtype.kind == "i":  # One unit of each class stays in training.
        spare = order[1:][np.diff(y[order]) == 0]
        is_mixed = units is not None and (rows.y != rows.y[units]).any()
        order = order if is_mixed and not len(spare) else spare
    picks = ((np.arange(count) + rng.random()) * len(order) / count).astype(int)
    is_held = np.zeros(len(rows), bool)
    is_held[firsts[order[picks if len(order) else []]]] = True
    is_held = is_held if units is None else is_held[units]
    if is_held.all() or not is_held.any():
        return Split(everything, everything)
    return Split(np.flatnonzero(~is_held), np.flatnonzero(is_held))


def choose_held(
    rows: Rows, extra: Rows | None, splits: Sequence[Split], most: float, rng: np.random.Generator
) -> tuple[list[np.ndarray], list[tuple[Rows, np.ndarray]]]:
    """Return the rows of the table that each fold predicts. Then return the folds' own rows and
    the `extra` ones, which the folds share out, each with their places among the predictions.
    """
    everything = np.concatenate([split.held for split in splits])
    owners = np.repeat(np.arange(len(splits)), [len(split.held) for split in splits])
    kept, weights = rows.take(everything).sample(most, rng)
    own = replace(rows.take(everything[kept]), weights=weights)
    more = np.arange(len(extra) if extra else 0)
    positions = np.append(everything[kept], len(rows) + more)
    owners = np.append(owners[kept], more % len(splits))
    places = owners.argsort(kind="stable").argsort()
    sets = [(own, places[: len(own)]), (extra, places[len(own) :])]
    return [positions[owners == at] for at in range(len(splits))], [(r, p) for r, p in sets if r]
