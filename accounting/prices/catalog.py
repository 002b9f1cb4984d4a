"""Finds what the config says about a model, through globs and aliases."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache

from tallygate.accounting.settings import ExtraRate, ModelSettings, PriceRule


def matches(name: str, glob: str) -> bool:
    """Model names match in any letter case. Brackets are text, as in `claude-sonnet-4-5[1m]`."""
    return fnmatchcase(name.lower(), glob.lower().replace("[", "[[]"))


class Catalog:
    def __init__(self, models: Mapping[str, ModelSettings]) -> None:
        self._models = models
        # A whole price list is thousands of names, so only the globs are searched.
        self._globs = [name for name in models if "*" in name or "?" in name]
        self._by_name: dict[str, list[ModelSettings]] = {}
        for name, settings in models.items():
            self._by_name.setdefault(name.lower(), []).append(settings)
        self.real_name = lru_cache(maxsize=1024)(self._find_real_name)

    def _find_real_name(self, name: str) -> str:
        """The model at the end of a chain of `same_as`."""
        return self._aliases(name)[-1]

    def lists(self, name: str) -> bool:
        """Whether the config has this very name. A glob such as `*` would match any word."""
        return name.lower() in self._by_name

    def price_rules(self, name: str) -> list[PriceRule]:
        return [rule for settings in self._settings(name) for rule in settings.price]

    def extra_rates(self, name: str) -> dict[str, ExtraRate]:
        return {unit: rate for settings in reversed(self._settings(name)) for unit, rate in settings.rates.items()}

    def multiplier(self, names: Iterable[str], term: str) -> Decimal | None:
        for name in names:
            for settings in self._settings(name):
                if term in settings.multipliers:
                    return settings.multipliers[term]
        return None

    def context_window(self, name: str) -> int | None:
        return next((settings.context_window for settings in self._settings(name) if settings.context_window), None)

    def names_with_windows(self) -> list[str]:
        return [self.real_name(glob) for glob in self._models if self.context_window(glob)]

    def _settings(self, name: str) -> list[ModelSettings]:
        names = self._aliases(name)
        exact = [settings for alias in names for settings in self._by_name.get(alias.lower(), ())]
        return exact + [settings for alias in names for settings in self._matching(alias)]

    def _matching(self, name: str) -> list[ModelSettings]:
        """An exact name outranks a glob, wherever it stands in the file."""
        by_glob = (self._models[glob] for glob in self._globs if matches(name, glob))
        return [*self._by_name.get(name.lower(), ()), *by_glob]

    def _aliases(self, name: str) -> list[str]:
        chain = [name]
        while True:
            target = next((settings.same_as for settings in self._matching(chain[-1]) if settings.same_as), None)
            if target is None or target in chain:
                return chain
            chain.append(target)
