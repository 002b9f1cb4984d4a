"""Finds what the config says about a model, through globs and aliases."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from tallygate.accounting.settings import ModelSettings, PriceRule


def matches(name: str, glob: str) -> bool:
    """Model names match in any letter case. Brackets are text, as in `claude-sonnet-4-5[1m]`."""
    return fnmatchcase(name.lower(), glob.lower().replace("[", "[[]"))


class Catalog:
    def __init__(self, models: Mapping[str, ModelSettings]) -> None:
        # An exact name outranks a glob, wherever it stands in the file.
        self._entries = sorted(models.items(), key=lambda entry: "*" in entry[0] or "?" in entry[0])

    def real_name(self, name: str) -> str:
        """The model at the end of a chain of `same_as`."""
        return self._aliases(name)[-1]

    def price_rules(self, name: str) -> list[PriceRule]:
        return [rule for settings in self._settings(name) for rule in settings.price]

    def context_window(self, name: str) -> int | None:
        return next((settings.context_window for settings in self._settings(name) if settings.context_window), None)

    def names_with_windows(self) -> list[str]:
        return [self.real_name(glob) for glob, _ in self._entries if self.context_window(glob)]

    def _settings(self, name: str) -> list[ModelSettings]:
        names = self._aliases(name)
        exact = [settings for alias in names for glob, settings in self._entries if glob.lower() == alias.lower()]
        return exact + [settings for alias in names for settings in self._matching(alias)]

    def _matching(self, name: str) -> list[ModelSettings]:
        return [settings for glob, settings in self._entries if matches(name, glob)]

    def _aliases(self, name: str) -> list[str]:
        chain = [name]
        while (target := next((s.same_as for s in self._matching(chain[-1]) if s.same_as), None)) is not None:
            if target in chain:
                break
            chain.append(target)
        return chain
