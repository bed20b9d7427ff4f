"""Each setting's value: the one given, or else its default or derivation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bootstrap.config.schema import SCHEMA
from bootstrap.config.setting import Setting
from bootstrap.config.sources import ENVIRONMENT, Sources
from bootstrap.errors import KbsError, Problems
from bootstrap.redact import without_logins

DEFAULT = "default"
DERIVED = "derived"


class Resolved(NamedTuple):
    setting: Setting
    value: Any
    text: str
    origin: str

    @property
    def chosen(self) -> bool:
        return self.origin not in (DEFAULT, DERIVED)

    def error(self, what: str, fix: str, details: Sequence[str] = ()) -> KbsError:
        where = self.origin if self.chosen else ""
        return KbsError(f"{self.setting.name}: {what}", where=where, details=details, fix=fix)


class Resolution:
    """A setting with an error is left out of `settings`, and so is whatever follows from it."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self.settings: dict[str, Resolved] = {}
        self.errors: list[KbsError] = []
        self.cautions: list[str] = []
        for setting in SCHEMA:
            try:
                if resolved := self._resolve(setting):
                    self.settings[setting.name] = resolved
            except KbsError as error:
                self.errors += error.causes()

    def _resolve(self, setting: Setting) -> Resolved | None:
        fallback = self._fallback(setting)
        when_set = setting.derivation.when_set if setting.derivation else "wins"
        given = self._sources.given(setting)
        if when_set == "ignored":
            for name, text, origin in given:
                if fallback and text not in (None, fallback.text) and origin != ENVIRONMENT:
                    self.cautions.append(f"{origin}: {name} is always recomputed, so this value has no effect")
            return fallback
        if not given:
            return fallback
        readings = [self._read(setting, name, text, origin) for name, text, origin in given if text is not None]
        if len(readings) < len(given):
            return None
        first, last = readings[0], readings[-1]
        if first.value != last.value:
            raise first.error(f"disagrees with its second name, {setting.second_name}", "keep only one of the two")
        if setting.derivation and when_set == "must agree" and fallback and first.value != fallback.value:
            what = f"is {first.text}, but {setting.derivation.summary} is {fallback.text}"
            raise first.error(what, f"correct {setting.derivation.source}, or unset {setting.name}: it is derived")
        return first

    def _fallback(self, setting: Setting) -> Resolved | None:
        if not (derivation := setting.derivation):
            return self._read(setting, setting.name, setting.default, DEFAULT)
        if not (source := self.settings.get(derivation.source)):
            return None
        origin = DEFAULT if source.origin == DEFAULT and derivation.when_set == "wins" else DERIVED
        return self._read(setting, setting.name, str(derivation.compute(source.value)), origin)

    def _read(self, setting: Setting, name: str, text: str, origin: str) -> Resolved:
        try:
            return Resolved(setting, *setting.read(text, self._sources.folders), origin)
        except KbsError as error:
            causes = error.causes()
            raise Problems(
                [KbsError(f"{name}: {without_logins(cause.what)}", where=origin, fix=cause.fix) for cause in causes]
            ) from None
