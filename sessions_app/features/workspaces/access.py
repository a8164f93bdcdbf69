"""The access rules of an agent's built-in tools: the session's folder and installed programs, and no secret."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from django.conf import settings
from django.utils.encoding import force_bytes

from sdk_bridge.copilot.confinement.access import SYSTEM, Access
from sessions_app.agents import Agent
from sessions_app.conf import home_path, project_folder

from .local_copy import LocalCopy, records_folder, workspaces

BESIDE_PROGRAMS = ("include", "lib", "lib64", "libexec", "pyvenv.cfg")
CERTIFICATES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")


def access_for(agent: Agent, copy: LocalCopy, *, confines_commands: bool) -> Access:
    folder = copy.folder
    readable = _outside(folder, [*map(Path, agent.opened.read), *agent.skill_folders()])
    if not confines_commands:
        return Access(folder=folder, readable=readable, hidden=_inside([folder, *readable], secret_paths()))
    programs = tuple(path for path in _programs(os.environ.get("PATH")) if not path.is_relative_to(folder))
    # Where the site is installed among the programs, its code is hidden too, unless the agent is to work on it.
    code = (path for path in _site_code() if not any(map(path.is_relative_to, [folder, *readable])))
    return Access(
        folder=folder,
        readable=readable,
        hidden=_inside([folder, *readable, *programs, *SYSTEM], [*secret_paths(), *code]),
        home=copy.home,
        temp=copy.temp,
        programs=programs,
        hosts=tuple(agent.opened.hosts),
    )


def secret_paths() -> list[Path]:
    """Return where Layover's data and the site's keys may lie. They stay hidden inside any folder that is opened."""
    return [path.resolve() for path in dict.fromkeys(_secrets())]


def _inside(folders: list[Path], paths: Iterable[Path]) -> tuple[Path, ...]:
    prefixes = tuple(f"{folder}/" for folder in folders)
    return tuple(dict.fromkeys(path for path in paths if str(path).startswith(prefixes) and path.exists()))


def _outside(folder: Path, paths: Iterable[Path]) -> tuple[Path, ...]:
    resolved = (path.resolve() for path in paths if path.exists())
    return tuple(dict.fromkeys(path for path in resolved if not path.is_relative_to(folder)))


def _secrets() -> Iterator[Path]:
    home = home_path()
    yield from (home, home / "secret_key", workspaces(), records_folder(), Path(tempfile.gettempdir()))
    for database in settings.DATABASES.values():
        if "sqlite" in database["ENGINE"]:
            yield from (Path(f"{database['NAME']}{ending}") for ending in ("", "-wal", "-shm"))
    for file in _settings_files():
        if file.is_file() and force_bytes(settings.SECRET_KEY) in file.read_bytes():
            yield from (file, file.with_name("__pycache__"))
        yield file.with_name(".env")
    yield from (folder / ".env" for folder in (project_folder(), project_folder().parent, Path.cwd()))


@cache
def _settings_files() -> list[Path]:
    """Return the settings module's file, and those of the modules that it may have taken its key from."""
    package = os.environ.get("DJANGO_SETTINGS_MODULE", "").partition(".")[0]
    modules = [vars(module) for name, module in sys.modules.copy().items() if name.partition(".")[0] == package]
    return [Path(module["__file__"]) for module in modules if "SECRET_KEY" in module and module.get("__file__")]


def _site_code() -> list[Path]:
    folders = [project_folder(), *(file.parent for file in _settings_files())]
    return [folder.resolve() for folder in dict.fromkeys(folders) if folder.parent != folder]


@cache
def _programs(search_path: str | None) -> tuple[Path, ...]:
    """Return the `bin` folders on the worker's PATH and of its Python, with the libraries beside them."""
    on_path = [Path(folder) for folder in (search_path or "").split(os.pathsep)]
    bins = [each for each in on_path if each.is_absolute() and each.name == "bin" and each.parent != project_folder()]
    bins = [
        each for each in (*bins, Path(sys.prefix, "bin"), Path(sys.base_prefix, "bin")) if each.resolve() not in SYSTEM
    ]
    paths = [folder.with_name(name) for folder in bins for name in ("bin", *BESIDE_PROGRAMS)]
    paths += [Path(file) for name in CERTIFICATES if (file := os.environ.get(name))]
    return tuple(dict.fromkeys(path.resolve() for path in paths if path.exists()))
