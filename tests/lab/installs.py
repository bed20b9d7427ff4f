"""kbs as a user installs it, outside the checkout."""

import shutil
import subprocess
import sys

from tests.lab.rig import PROJECT


def installed_from(kind, place, rig):
    """Gives the command. `kind` is wheel, sdist or git."""
    source, site = place / "source", place / "site"
    shutil.copytree(PROJECT, source, ignore=shutil.ignore_patterns(".*", "build", "dist", "certs", "*.egg-info"))
    if kind == "git":
        commit = "git init -q && git add -A && git -c user.name=test -c user.email=test@localhost commit -qm all"
        subprocess.run(commit, shell=True, cwd=source, check=True)
        package = f"git+{source.as_uri()}"
    else:
        build = f"from setuptools.build_meta import build_{kind}; build_{kind}('dist')"
        subprocess.run([sys.executable, "-c", build], cwd=source, check=True)
        (package,) = (source / "dist").iterdir()
    pip = (sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index")
    subprocess.run([*pip, "--target", site, package], check=True)
    elsewhere = ("env", "-C", "/", f"PYTHONPATH={site}")
    assert str(site) in rig.run(*elsewhere, sys.executable, "-c", "import bootstrap.roles as r; print(r.__path__)")
    return (*elsewhere, site / "bin/kbs")
