"""Packages from npm, kept in the cache folder."""

import subprocess

from sdk_bridge.copilot.download import cache_folder

from .downloads import downloaded

NPM_INSTALL = ["npm", "install", "--ignore-scripts", "--save-exact", "--no-audit", "--no-fund", "--loglevel=error"]


@downloaded
def installed(name, package, version):
    """The folder that has its `node_modules`."""
    folder = cache_folder() / "tests" / f"{name}-{version}"
    if not (folder / "installed").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run([*NPM_INSTALL, "--prefix", folder, f"{package}@{version}"], check=True)
        (folder / "installed").touch()
    return folder
