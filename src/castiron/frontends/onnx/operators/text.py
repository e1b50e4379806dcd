"""Operators on strings. Those that make new ones run in Python."""

import re
from typing import Literal

import numpy as np

from castiron import ir
from castiron.base.dtypes import BOOL, FLOAT32, INT64, OBJECT, STRING
from castiron.base.errors import ModelError, OperandError
from castiron.frontends.onnx.registry import moves
from castiron.ir import Value, dims
from castiron.ops import lookup, shapes


def _require_strings(*values: Value) -> None:
    ir.require_one_dtype(ir.scalar(0, STRING), *values)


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
    if x.rank not in (1, 2) or min(ngram_indexes, default=-1) < 0:
        raise OperandError(
            "it needs an input of rank 1 or 2, and output positions that are not negative"
        )
    pool = (
        ir.constant(pool_strings, OBJECT) if pool_strings else ir.constant(pool_int64s or [], INT64)
    )
    rows = shapes.flatten_around(x if x.dtype == STRING else ir.cast(x, INT64), x.rank - 1)
    ir.require_one_dtype(rows, pool)
    rows, tokens = ir.bitcast(rows, INT64), np.asarray(ir.bitcast(pool, INT64).data)
    width, taken = max(ngram_indexes) + 1, 0
    counts = ir.full([rows.shape[0], width + 1], 0, FLOAT32)  # What is not in the pool counts last.
    for length, (start, end) in enumerate(
        zip(ngram_counts, [*ngram_counts[1:], len(tokens)], strict=True), 1
    ):
        grams = tokens[start:end][: len(tokens[start:end]) // length * length].reshape(-1, length)
        columns, taken = ngram_indexes[taken : taken + len(grams)], taken + len(grams)
        if len(columns) < len(grams):
            raise ModelError("'ngram_indexes' has fewer entries than the pool has n-grams")
        if not (min_gram_length <= length <= max_gram_length and len(grams)):
            continue
        for gap in range(1, 2 if length == 1 else max_skip_count + 2):
            places = dims.maximum(rows.shape[1] - (length - 1) * gap, 0)
            found = lookup.find_rows(
                grams, [ir.narrow(rows, 1, i * gap, places) for i in range(length)]
            )
            hits = ir.gather(ir.constant([*columns, width], INT64), (None,), found)
            counts = ir.scatter(
                counts, ir.full(hits.shape, 1, FLOAT32), (0, None), hits, combiner="add"
            )
    counts = ir.reshape(ir.narrow(counts, 1, 0, width), [*x.shape[:-1], width])
    if mode == "TF":
        return counts
    return (ir.minimum(counts, 1) if mode == "IDF" else counts) * ir.constant(weights or 1, FLOAT32)
