"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an extra, so that a missing one gives its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name is None:  # already explained by an inner `needs`
            raise
        message = f"{error.name} is not installed. In the fmpose checkout, run: pip install '.[{extra}]'"
        raise ModuleNotFoundError(message) from error
