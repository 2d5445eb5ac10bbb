"""Finding rows that are copies of each other, which must not train and validate each other."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

# A row repeats by nature if this many like it are expected among independent columns. The bar is
# low because real columns are not independent.
_BY_CHANCE, _BESIDE_IDENTIFIER = 1e-4, 1e-2
_SAMPLE_ROWS, _MAX_COPIES = 20_000, 100
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def find_copies(columns: Sequence[Callable[[], np.ndarray]], n_rows: int) -> np.ndarray | None:
    """Return for each row the first of its copies, or `None` if no row has one.

    Each of `columns` reads one, the target last. Rows that are alike by chance are no copies: new
    rows will be like them too, so validation should reward a member that remembers them.
    """
    rows, hashes = np.arange(n_rows), np.zeros(n_rows, np.uint64)
    for count, read in enumerate(columns, start=1):
        hashes = (hashes ^ _bits(read()[rows])) * _MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
        if count.bit_count() == 1 or count == len(columns):  # Most rows stand out early.
            ordered = np.sort(hashes)
            if not len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
                return None
            is_repeated = pd.Series(hashes).isin(repeated).to_numpy()
            rows, hashes = rows[is_repeated], hashes[is_repeated]
    _, firsts, kinds, counts = np.unique(hashes, True, True, True)
    units = np.arange(n_rows)
    units[rows] = rows[firsts][kinds]
    distinct = np.flatnonzero(units == np.arange(n_rows))
    is_natural = _are_likely(columns[:-1], rows[firsts], distinct) | (counts > _MAX_COPIES)
    # Where most repeats are natural, so are the rest, unless someone has oversampled a class.
    if 2 * counts[is_natural].sum() > len(rows) and not _is_oversampled(columns[-1](), distinct):
        is_natural[:] = True
    # If the whole table was repeated, so were the rows that are alike by chance.
    times = np.gcd.reduce(counts) if len(rows) == n_rows else 1
    natural = rows[np.argsort(kinds, kind="stable")][is_natural.repeat(counts)]
    units[natural] = natural[::times].repeat(times)
    return units if (units != np.arange(n_rows)).any() else None


def _are_likely(
    columns: Sequence[Callable[[], np.ndarray]], rows: np.ndarray, distinct: np.ndarray
) -> np.ndarray:
    """Whether it is no surprise to meet each of `rows` again, among the `distinct` ones."""
    sample = distinct[:: len(distinct) // _SAMPLE_ROWS + 1]
    is_sampled, (rarest, rest) = np.isin(rows, sample), np.ones((2, len(rows)))
    for read in columns:
        if not len(at := np.flatnonzero(rest * len(distinct) >= _BY_CHANCE)):
            break
        values = read()
        others, own = np.sort(_bits(values[sample])), _bits(values[rows[at]])
        alike = others.searchsorted(own, "right") - others.searchsorted(own) - is_sampled[at]
        rest[at] *= np.maximum(rarest[at], alike / len(sample))
        rarest[at] = np.minimum(rarest[at], alike / len(sample))
    # One rare value may be an identifier, which is meant to repeat.
    return np.asarray((rarest * rest * len(distinct) >= _BY_CHANCE) | (rest >= _BESIDE_IDENTIFIER))


def _is_oversampled(y: np.ndarray, distinct: np.ndarray) -> bool:
    if y.dtype.kind != "i":
        return False
    sizes = np.bincount(y[distinct])
    repeats = np.bincount(y)[sizes > 0] / sizes[sizes > 0]
    return bool(repeats.max() > 2 * repeats.min())


def _bits(values: np.ndarray) -> np.ndarray:
    """Equal values, and all missing ones, get equal bits."""
    return np.where(np.isnan(values), np.nan, values + 0.0).astype(np.float64).view(np.uint64)
