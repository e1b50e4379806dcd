"""Operators on strings. Those that make new ones run in Python."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

import numpy as np

from castiron import ir
from castiron.base.dtypes import BOOL, FLOAT32, INT64, OBJECT, STRING, Array
from castiron.base.errors import ModelError, OperandError
from castiron.frontends.onnx.registry import moves
from castiron.ir import Dim, Value, dims
from castiron.ops import lookup, shapes

_MOST_UNROLLED_SKIPS = 8  # Each is a copy of the search, which is a little faster than a loop.


def _require_strings(*values: Value) -> None:
    for value in values:
        ir.require_dtype(value, STRING, "the input")


@moves("StringConcat")
def string_concat(first: Value, second: Value) -> Value:
    _require_strings(first, second)
    parts = ir.broadcast_together(first, second)
    return ir.host("concatenate", parts, [(STRING, parts[0].shape)])[0]


@moves("RegexFullMatch")
def regex_full_match(x: Value, *, pattern: str = "") -> Value:
    _require_strings(x)
    try:
        re.compile(pattern, re.ASCII)
    except (re.error, ValueError) as error:
        raise ModelError(f"the pattern {pattern!r} is not supported: {error}") from None
    return ir.host("full_match", [x], [(BOOL, x.shape)], pattern=pattern)[0]


@moves("StringSplit")
def string_split(x: Value, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Value, ...]:
    _require_strings(x)
    return ir.host(
        "split",
        [x],
        [(STRING, (*x.shape, None)), (INT64, x.shape)],
        delimiter=delimiter,
        most=maxsplit,
    )


@moves("StringNormalizer")
def string_normalizer(
    x: Value,
    *,
    case_change_action: Literal["NONE", "LOWER", "UPPER"] = "NONE",
    is_case_sensitive: bool = False,
    stopwords: list[str] | None = None,
    locale: str = "",
) -> Value:
    _require_strings(x)
    if locale[:2].lower() in ("tr", "az", "lt"):  # In all others, Unicode's default casing holds.
        raise ModelError(f"the casing rules of the locale {locale!r} are not supported")
    if x.rank not in (1, 2):
        raise OperandError(f"the input must have rank 1 or 2, not {x.rank}")
    words = ir.squeeze(x, *range(x.rank - 1))
    options = {
        "stopwords": tuple(stopwords or ()),
        "case_sensitive": is_case_sensitive,
        "change": case_change_action,
    }
    (kept,) = ir.host(
        "normalise", [words], [(STRING, [None if stopwords else words.size])], **options
    )
    return ir.unsqueeze(kept, *range(x.rank - 1))


@moves("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Value,
    *,
    mode: Literal["TF", "IDF", "TFIDF"],
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None = None,
    pool_strings: list[str] | None = None,
    weights: list[float] | None = None,
) -> Value:
    if x.rank not in (1, 2):
        raise OperandError(f"the input must have rank 1 or 2, not {x.rank}")
    if min(ngram_indexes, default=-1) < 0 or max_skip_count < 0:
        raise ModelError("it needs 'ngram_indexes' and a 'max_skip_count' that are not negative")
    pool = (
        ir.constant(pool_strings, OBJECT) if pool_strings else ir.constant(pool_int64s or [], INT64)
    )
    rows = shapes.flatten_around(x if x.dtype == STRING else ir.cast(x, INT64), x.rank - 1)
    ir.require_one_dtype(rows, pool)
    rows, tokens = ir.bitcast(rows, INT64), np.asarray(ir.bitcast(pool, INT64).data)
    width = max(ngram_indexes) + 1
    counts = ir.full([rows.shape[0], width + 1], 0, FLOAT32)  # What is not in the pool counts last.
    for grams, columns in _grams_by_length(tokens, ngram_counts, ngram_indexes):
        length = grams.shape[1]
        if min_gram_length <= length <= max_gram_length and len(grams):
            skips = max_skip_count if length > 1 else 0
            counts = _add_matches(counts, rows, grams, [*columns, width], skips)
    counts = ir.reshape(ir.narrow(counts, 1, 0, width), [*x.shape[:-1], width])
    if mode == "TF":
        return counts
    return (ir.minimum(counts, 1) if mode == "IDF" else counts) * ir.constant(weights or 1, FLOAT32)


def _grams_by_length(
    tokens: Array, starts: list[int], indexes: list[int]
) -> Iterator[tuple[Array, list[int]]]:
    """The pool's n-grams of each length, one in a row, and the output column of each."""
    taken = 0
    for length, (start, end) in enumerate(pairwise([*starts, len(tokens)]), 1):
        count = len(tokens[start:end]) // length
        if taken + count > len(indexes):
            raise ModelError("'ngram_indexes' has fewer entries than the pool has n-grams")
        grams = tokens[start:end][: count * length].reshape(count, length)
        yield grams, indexes[taken : taken + count]
        taken += count


def _add_matches(counts: Value, rows: Value, grams: Array, columns: list[int], skips: int) -> Value:
    """Count the n-grams whose tokens lie evenly spaced, with up to `skips` others between."""
    length = grams.shape[1]

    def with_skip(skip: Dim, carried: list[Value]) -> ir.Step:
        gap = skip + 1
        places = dims.maximum(rows.shape[1] - (length - 1) * gap, 0)
        tokens = [ir.narrow(rows, 1, i * gap, places) for i in range(length)]
        hits = ir.gather(ir.constant(columns, INT64), (None,), lookup.find_rows(grams, tokens))
        ones = ir.full(hits.shape, 1, FLOAT32)
        return ir.Step([ir.scatter(carried[0], ones, (0, None), hits, combiner="add")])

    if skips > _MOST_UNROLLED_SKIPS:
        (counts,), _ = ir.loop(dims.minimum(skips + 1, rows.shape[1]), [counts], with_skip)
        return counts
    for skip in range(skips + 1):
        (counts,) = with_skip(skip, [counts]).carried
    return counts
