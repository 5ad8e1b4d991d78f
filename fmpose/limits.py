"""Upper limits on input sizes. Each is far above real use, and is checked before memory is allocated."""

LIMITS = {
    "frames": 5_000_000,
    "people": 1_000,
    "people times frames": 20_000_000,
    "hypotheses": 100_000,
    "solver steps": 10_000,
    "pixels in an image": 120_000_000,
    "levels of nesting": 32,
    "bytes unpacked": 4 * 2**30,
}


def check_limit(quantity: str, count: float) -> None:
    """Raise ValueError if `count` exceeds the limit for `quantity`, a key of `LIMITS`."""
    if count > LIMITS[quantity]:
        raise ValueError(f"Too many {quantity}: {count:,.0f}, and the limit is {LIMITS[quantity]:,}.")
