"""Free text as bags of words."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import CountVectorizer

# In scripts without spaces each character is a word. Some marks are no word, but end a phrase.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(f"[{_UNSPACED}]|(?:[^\\W{_UNSPACED}]|[\u0900-\u0dff])+|[.;|]")
_BREAK = re.compile(f"\\w\\W*[\\s,;|]\\W*(?=\\w)|[{_UNSPACED}]{{4}}")
_MAX_CHARACTERS, _SAMPLE_CHARACTERS = 10_000, 4_000_000
_MAX_WORDS, _MIN_WORDS, _FEW_TEXTS = 20_000, 8, 32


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
    present = counter.transform([*texts, ""])
    sizes = np.diff(present.indptr)
    values = np.repeat(sizes.clip(1) ** np.float32(-0.5), sizes).astype(np.float32)
    return csr_array((values, present.indices, present.indptr), present.shape)[indices]
