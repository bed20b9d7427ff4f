"""Folders that are slow to make, kept between labs. Each is whole and current, or is made again."""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from bootstrap import atomic
from bootstrap.errors import KbsError
from bootstrap.events import Caution, Events, Step
from bootstrap.lab import mounts

_MARK = "kbs-lab.lock"


@dataclass(frozen=True)
class Recipe:
    folder: str
    activity: str
    make: Callable[[Cache, Path], None]
    ingredients: tuple[object, ...]
    optional: bool = False

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(repr(self.ingredients).encode()).hexdigest().encode()


class Cache:
    def __init__(self) -> None:
        self.root = Path(os.environ.get("KBS_LAB_CACHE") or "/var/cache/kbs-lab").resolve()
        self.scratch = self.root / "scratch"

    def path(self, recipe: Recipe) -> Path:
        return self.root / recipe.folder

    def fill(self, recipes: Iterable[Recipe], events: Events) -> None:
        self._claim()
        with (self.root / _MARK).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for recipe in recipes:
                if not self._is_current(recipe):
                    events(Step("lab", f"{recipe.activity} (first time only)"))
                    self._make(recipe, events)

    def _claim(self) -> None:
        fix = "set KBS_LAB_CACHE to a new folder with a plain name"
        if set(str(self.root)) & set(',:"\\'):
            raise KbsError('overlayfs cannot use a path with , : " or \\ in it', where=self.root, fix=fix)
        self.root.mkdir(parents=True, exist_ok=True)
        # Filling deletes folders with names as common as "release".
        if any(self.root.iterdir()) and not (self.root / _MARK).exists():
            raise KbsError("holds files that are not the lab's cache", where=self.root, fix=fix)

    def _stamp(self, recipe: Recipe) -> Path:
        return self.root / f"{recipe.folder}.recipe"

    def _is_current(self, recipe: Recipe) -> bool:
        stamp = self._stamp(recipe)
        settled = recipe.optional or self.path(recipe).is_dir()
        return settled and stamp.exists() and stamp.read_bytes() == recipe.digest

    def _make(self, recipe: Recipe, events: Events) -> None:
        folder, draft, stamp = self.path(recipe), self.scratch / "draft", self._stamp(recipe)
        if mounts.is_lower_layer(folder):
            raise KbsError("is out of date, but a lab is using it", where=folder, fix="`kbs lab down` for each lab")
        stamp.unlink(missing_ok=True)
        mounts.delete(folder)
        mounts.delete(self.scratch)
        draft.mkdir(parents=True)
        draft.chmod(0o755)
        try:
            recipe.make(self, draft)
            draft.rename(folder)
        except KbsError as error:
            if not recipe.optional:
                raise
            events(Caution(f"going on without {folder}: {error.what}; to try again, delete {stamp}"))
        finally:
            mounts.delete(self.scratch)
        os.sync()  # the stamp must not reach the disk before what it vouches for
        atomic.write(stamp, recipe.digest, 0o644)
