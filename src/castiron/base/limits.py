"""Limits on what castiron accepts. `docs/models.md` states them for users."""

MAX_DIM = 2**31 - 1
"""The longest axis of an input, or of a shape that is computed from data."""

MAX_RANK = 32

MAX_ELEMENTS = 2**59
"""In a tensor whose shape is known when compiling, so that its bytes can be counted in 64 bits."""

MAX_NESTING = 16
"""How deep subgraphs and functions may nest."""

MAX_BRANCH_COPIES = 20_000
"""How many nodes may be compiled twice because the branches of an If differ in rank."""

MAX_FOLDED = 2**26
"""The elements of large constants that an import may compute in all. The run does the rest."""

FOLDED_PER_WEIGHT = 64
"""How many more it may compute for each element of the model's own constants."""

MAX_THREADS = 256

MAX_NODES = 1_000_000
"""In a model, with its functions expanded."""
