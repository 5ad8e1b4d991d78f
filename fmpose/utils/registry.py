"""Open sets of named implementations: models, datasets, detectors, readers and writers."""

import pkgutil
from collections.abc import Callable
from functools import cached_property
from importlib import import_module


class Registry[T]:
    """Maps names to entries of one `kind`, such as "model".

    The first lookup imports every module of `package`, so a built-in entry needs no import elsewhere. Those modules
    must import their optional dependencies inside functions.
    """

    def __init__(self, kind: str, package: str) -> None:
        self.kind, self.package = kind, package
        self._registered: dict[str, T] = {}

    def register[Entry](self, *names: str) -> Callable[[Entry], Entry]:
        """Return a decorator that registers its argument under `names`. It replaces an earlier entry."""

        def add_entry(entry: Entry) -> Entry:
            self._registered.update(dict.fromkeys(names, entry))  # type: ignore[arg-type]
            return entry

        return add_entry

    @cached_property
    def entries(self) -> dict[str, T]:
        """Every entry by name, including those that are registered later."""
        earlier = dict(self._registered)
        for module in pkgutil.iter_modules(import_module(self.package).__path__):
            import_module(f"{self.package}.{module.name}")
        self._registered.update(earlier)  # a user's entry takes precedence over a built-in one
        return self._registered

    def __getitem__(self, name: str) -> T:
        if name not in self.entries:
            raise ValueError(f"Unknown {self.kind} {name!r}: expected one of {', '.join(sorted(self.entries))}.")
        return self.entries[name]
