"""The shapes that arguments must have. A size of None is not known yet, and fits any."""

from collections.abc import Sequence

Shape = Sequence[int | None]


def fit(shape: Shape, other: Shape) -> bool:
    return len(shape) == len(other) and all(
        a is None or b is None or a == b for a, b in zip(shape, other, strict=True)
    )


def check_rows(shape: Shape, pool: bool | None) -> None:
    """`pool` is None for a mapper, which keeps any leading dimensions."""
    if pool is None and len(shape) < 2:
        raise ValueError(f"x has shape {tuple(shape)}, but must be (batch, ..., d).")
    if pool and len(shape) < 3:
        raise ValueError(f"x has shape {tuple(shape)}, but pool=True needs (batch, tokens, d).")
    if pool is not None and not pool and len(shape) != 2:
        advice = "; pass pool=True to treat each token as a row" if len(shape) > 2 else ""
        raise ValueError(
            f"x has rank {len(shape)}, shape {tuple(shape)}, but must be (batch, d){advice}."
        )
    if shape[-1] is None:
        raise ValueError("the width of x is unknown; set it, for instance by tf.ensure_shape.")


def check_components(means: Shape, covariances: Shape) -> None:
    if len(means) not in (2, 3) or means[-1] is None:
        raise ValueError(
            f"means has rank {len(means)}, shape {tuple(means)}, but must be (batch, d) or "
            "(batch, m, d), with a known d."
        )
    full = (*means, means[-1])
    if not fit(covariances, means) and not fit(covariances, full):
        raise ValueError(
            f"covariances has shape {tuple(covariances)}, but means of shape {tuple(means)} need "
            f"{full}, or {tuple(means)} for diagonal ones."
        )


def per_row_rank(name: str, shape: Shape, leading: Shape) -> int:
    """How many of the rows' `leading` dimensions weights or keys cover. A last 1 is ignored."""
    for rank in (len(shape), len(shape) - 1):
        if rank > 0 and fit(shape[:rank], leading[:rank]) and tuple(shape[rank:]) in ((), (1,)):
            return rank
    choices = " or ".join(str(tuple(leading[: rank + 1])) for rank in range(len(leading)))
    raise ValueError(f"{name} has shape {tuple(shape)}, but must be {choices}: one for each row.")
