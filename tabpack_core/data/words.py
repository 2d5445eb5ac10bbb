"""Free text as bags of words, and what those say of a topic and of the target."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.utils.extmath import randomized_svd

from tabpack_core.base.targets import Target
from tabpack_core.data.statistics import deal_units

# In scripts without spaces each character is a word. Some marks are no word, but end a phrase.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(f"[{_UNSPACED}]|(?:[^\\W{_UNSPACED}]|[\u0900-\u0dff])+|[.;|]")
_BREAK = re.compile(f"\\w\\W*[\\s,;|]\\W*(?=\\w)|[{_UNSPACED}]{{4}}")
_MAX_CHARACTERS, _SAMPLE_CHARACTERS = 10_000, 4_000_000
_MAX_WORDS, _MIN_WORDS, _FEW_TEXTS = 20_000, 8, 32
_TOPICS, TOPIC_WORDS, _TOPIC_ROWS = 16, 2000, 10_000
_FOLDS, _PENALTY = 6, 1.0


def is_text(values: np.ndarray) -> bool:
    """Whether a column's distinct `values` are many, and often have several words."""
    some = [value[:200] for value in values[:300] if isinstance(value, str)]
    return len(some) > _FEW_TEXTS and sum(len(_BREAK.findall(t)) for t in some) >= len(some) / 2


def split_words(text: str) -> list[str]:
    """Return the words, and the pairs of neighbours."""
    tokens = _TOKEN.findall(text[:_MAX_CHARACTERS].casefold())
    pairs = [f"{a} {b}" for a, b in pairwise(tokens) if a not in ".;|" and b not in ".;|"]
    return [token for token in tokens if token not in ".;|"] + pairs


def find_words(texts: np.ndarray) -> list[str]:
    """Return the words that two or more of some distinct `texts` have, commonest first."""
    size = sum(min(len(text), _MAX_CHARACTERS) for text in texts)
    counter = CountVectorizer(analyzer=split_words, binary=True)
    counts = counter.fit_transform([*texts[:: size // _SAMPLE_CHARACTERS + 1], "_"]).sum(0).A1
    order = np.argsort(-counts, kind="stable")[: min((counts > 1).sum(), _MAX_WORDS)]
    return counter.get_feature_names_out()[order].tolist() if len(order) >= _MIN_WORDS else []


def make_counter(words: Sequence[str]) -> CountVectorizer:
    counter = CountVectorizer(analyzer=split_words, binary=True, vocabulary=words, dtype=np.float32)
    return counter.fit([])


def read_bags(counter: CountVectorizer, texts: Iterable[str], indices: np.ndarray) -> csr_array:
    """Return [rows, words] bags of length one, for each row's index into `texts`, or -1."""
    return to_bags(csr_array(counter.transform([*texts, ""])))[indices]


def to_bags(present: csr_array) -> csr_array:
    sizes = np.diff(present.indptr)
    values = np.repeat(sizes.clip(1) ** np.float32(-0.5), sizes).astype(np.float32)
    return csr_array((values, present.indices, present.indptr), present.shape)


def fit_topics(bags: csr_array) -> np.ndarray:
    """Return the [topics, 1 + words] table of the directions in which the bags vary most."""
    bags = bags[:: bags.shape[0] // _TOPIC_ROWS + 1, :TOPIC_WORDS]
    scales = _rarities(bags)
    count = min(_TOPICS, min(bags.shape) // 4 + 1)
    weights = (
        randomized_svd(bags @ diags_array(scales), count, n_iter=3, random_state=0)[2] * scales
    )
    return _standardised(weights, weights @ bags.T)[0]


def fit_scores(
    bags: csr_array, target: Target, units: np.ndarray | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """As `fit_table`, for a ridge regression of the target on the rows' `bags`."""
    (targets, weights), scales = target.summaries, _rarities(bags)
    inputs, folds = bags @ diags_array(scales), deal_units(len(target), units, _FOLDS, seed)
    # All regressions are solved as one: for each view of the target, without each fold and none.
    masks = (folds[:, None] != np.arange(_FOLDS + 1)) * weights[:, None]
    masks, shape = np.repeat(masks, len(targets), 1), (len(scales), _FOLDS + 1, len(targets))
    right = (inputs.T @ (masks * np.tile(targets.T.astype(np.float32), _FOLDS + 1))).ravel()

    def product(flat: np.ndarray) -> np.ndarray:
        return (
            np.ravel(inputs.T @ (masks * (inputs @ flat.reshape(len(scales), -1))))
            + _PENALTY * flat
        )

    operator = LinearOperator((len(right),) * 2, product, dtype=np.float32)
    solution = cg(operator, right, rtol=3e-3, maxiter=30)[0].reshape(shape)
    scores = (inputs @ solution.reshape(len(scales), -1)).reshape(-1, *shape[1:])
    return _standardised(solution[:, -1].T * scales, scores[np.arange(len(folds)), folds].T)


def _rarities(bags: csr_array) -> np.ndarray:
    """Return inverse document frequencies, scaled to keep the mean square of a bag's length."""
    rarities = 1 + np.log(
        (1 + bags.shape[0]) / (1 + np.bincount(bags.indices, None, bags.shape[1]))
    )
    lengths = np.square(bags.data * rarities[bags.indices]).sum() / bags.shape[0]
    return np.asarray(rarities / np.sqrt(lengths or 1), np.float32)


def _standardised(weights: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, spread = features.mean(1, keepdims=True), features.std(1, keepdims=True)
    # Texts from a template vary in few directions. The others would magnify rounding.
    spread[spread <= 1e-4 * np.abs(weights).max(1, keepdims=True)] = np.inf
    table, features = np.hstack([-mean, weights]) / spread, (features - mean) / spread
    return table.astype(np.float32), features.clip(-5, 5).astype(np.float32)
