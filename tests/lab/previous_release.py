"""Installs kbs 0.1.2 from the git history into the lab's cache."""

import subprocess
import sys

from bootstrap.lab.cache import Cache, Recipe
from tests.lab.rig import PROJECT

COMMIT = "9c08c5c7dae1fe0f7bae6cecef4259645b722bc7"
# Its other dependencies are shared with the current code.
EXTRA_DEPENDENCIES = ("oras>=0.2.43,<0.3", "zstandard>=0.23")
# Under sudo, the checkout belongs to another user.
GIT = ("git", "-c", f"safe.directory={PROJECT}", "-C", PROJECT)


def is_in_history():
    return subprocess.run([*GIT, "cat-file", "-e", COMMIT], capture_output=True).returncode == 0


def _install_packages(cache, target):
    archive = cache.scratch / "source.tar"
    subprocess.run([*GIT, "archive", "--prefix=source/", f"--output={archive}", COMMIT], check=True)
    pip_install = (sys.executable, "-m", "pip", "install", "--quiet", "--no-cache-dir", "--target", target)
    subprocess.run([*pip_install, *EXTRA_DEPENDENCIES], check=True)
    subprocess.run([*pip_install, "--upgrade", "--no-deps", "--no-build-isolation", "--no-index", archive], check=True)


RECIPE = Recipe(
    "test-kbs-0.1.2",
    "installing kbs 0.1.2",
    _install_packages,
    (1, COMMIT, EXTRA_DEPENDENCIES, sys.implementation.cache_tag),
)


def install_previous_release():
    """Returns the argv that runs it."""
    cache = Cache()
    cache.fill([RECIPE], lambda event: None)
    python = ("env", f"PYTHONPATH={cache.path(RECIPE)}", sys.executable, "-P")
    print_paths = "import bootstrap.roles; print(bootstrap.__path__[0], bootstrap.roles.__path__[0], sep='\\n')"
    paths = subprocess.check_output([*python, "-c", print_paths], text=True).splitlines()
    assert all(path.startswith(str(cache.path(RECIPE))) for path in paths), f"the checkout shadows 0.1.2: {paths}"
    return (*python, "-m", "bootstrap")
