"""Downloading the pinned Copilot CLI. It has a licence of its own, so it is never shipped with Layover."""

import base64
import hashlib
import platform
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from .errors import DownloadError

PINNED_VERSION = "1.0.102"
PINNED_SHA512 = {
    "linux-x64": "eGHPbsP0p2QgfVZCjtbGBFZPBOJQ0DN7xIbBRAo7oG8b1zfLirQIdfI4h8Iy68Dv2cKJGJZg2/EO7W7KpIMJOw==",
    "linux-arm64": "5rO0B2/AduCekrE+aUzipySKZxZY2b/tVRZ8Suy8ymPFNC0Q7HQiQ8DZhxj+3RhHR8rU2Z8KOJVAbtMlROX6+A==",
    "linuxmusl-x64": "laj1/lFWwkX7P1jAVm2DNNxRljLkhfKI4XDONIA5njiU+PPvWVH38gIvYU+lNTgJ0QT7CSV6Jj2fuqPx0Go+5Q==",
    "linuxmusl-arm64": "PyuqTcgTKd4XrtSRKAQgfIK41cVzHArSNM8f8XS39dQc75aUsKG+MPd5rLwmqqhtbWVFgI+PSS/X18/Qo4EDTg==",
    "darwin-x64": "n4jBdS+QxrXWiQ9v9tUBZUcJ0hlWVG75Qs3Gzo25BRzlWQSSd5eCNrfOVf4Cr95mAK/L54dne+8rSwASNRG7qA==",
    "darwin-arm64": "M4Jwxvw9CzxQUVoAz4UFbwFw9SpjUXbMzD481ifFJ+o/GXYJy5+sYxWRSfGhPA9e/w4DlWxdpkSQFnagl/AYbA==",
}  # fmt: skip
ARCHITECTURES = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64"}
DOWNLOAD_SECONDS = 1800
PROGRESS_SECONDS = 3

Report = Callable[[str], object]


def cache_folder() -> Path:
    return user_cache_path("layover")


def this_platform() -> str:
    musl = "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "")
    machine = platform.machine().lower()
    return f"{sys.platform}{'musl' if musl else ''}-{ARCHITECTURES.get(machine, machine)}"


def pinned_runtime(report: Report) -> Path:
    """Return the path of the pinned CLI's `copilot-runtime` executable, downloading and unpacking it if needed.

    That executable has no terminal interface, and is what GitHub's own SDKs run. It takes half the CPU and a third of
    the memory. Its path is not documented, but the pin keeps it from changing.
    """
    cli = pinned_cli(report)
    home = cli.with_name("unpacked")
    with FileLock(f"{cli.parent}.lock"):
        if not home.exists():
            with tempfile.TemporaryDirectory(dir=cli.parent) as scratch:
                _unpack(cli, Path(scratch, "home"))
                Path(scratch, "home").rename(home)
    return next(home.glob("**/prebuilds/*/copilot-runtime"), cli)


def pinned_cli(report: Report) -> Path:
    if (name := this_platform()) not in PINNED_SHA512:
        raise DownloadError(
            f"No Copilot CLI is pinned for {name}, only for {', '.join(PINNED_SHA512)}. "
            "On Windows, use WSL. Elsewhere, set COPILOT_CLI_PATH."
        )
    return fetch_cli(PINNED_VERSION, PINNED_SHA512[name], report)


def fetch_cli(version: str, sha512: str, report: Report) -> Path:
    """Return the path of one release's executable, downloading it if it is not cached.

    A file lock makes sure that only one process downloads it.
    """
    package = f"copilot-{this_platform()}"
    folder = cache_folder() / f"{package}-{version}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "copilot").exists():
            report(f"Fetching Copilot CLI {version} from npm into {folder} (over 100 MB, once).")
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                tarball = _npm_pack(f"@github/{package}@{version}", Path(scratch), report)
                _verify(tarball, sha512)
                with tarfile.open(tarball) as archive:
                    archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from 3.11.4
                    archive.extractall(scratch)
                shutil.rmtree(folder, ignore_errors=True)
                Path(scratch, "package").rename(folder)
            report(f"Copilot CLI {version} is ready, and its hash matches.")
    return folder / "copilot"


def _npm_pack(spec: str, folder: Path, report: Report) -> Path:
    if not shutil.which("npm"):
        raise DownloadError("npm is needed to fetch the Copilot CLI. Install it, or set COPILOT_CLI_PATH.")
    started = time.monotonic()
    command = ["npm", "pack", "--ignore-scripts", "--loglevel=error", spec]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as npm:
        while True:
            try:
                _, complaint = npm.communicate(timeout=PROGRESS_SECONDS)
                break
            except subprocess.TimeoutExpired:
                elapsed = time.monotonic() - started
                report(f"  still downloading ({elapsed:.0f} s)")
                if elapsed > DOWNLOAD_SECONDS:
                    npm.kill()
    if npm.returncode:
        cause = complaint.decode(errors="replace").strip() or f"exit status {npm.returncode}"
        raise DownloadError(f"`npm pack {spec}` failed: {cause}")
    return next(folder.glob("*.tgz"))


def _verify(tarball: Path, sha512: str) -> None:
    with tarball.open("rb") as file:
        found = base64.b64encode(hashlib.file_digest(file, "sha512").digest()).decode()
    if found != sha512:
        raise DownloadError(
            f"{tarball.name} has the SHA-512 {found}, not the pinned {sha512}. Nothing was installed. "
            "Check your npm registry."
        )


def _unpack(cli: Path, home: Path) -> None:
    """Run the CLI once, which makes it unpack itself into `home`."""
    home.mkdir()
    try:
        subprocess.run(
            [cli, "--no-auto-update", "--version"], env={"HOME": str(home)}, capture_output=True, text=True, check=True
        )
    except (OSError, subprocess.CalledProcessError) as error:
        raise DownloadError(f"The Copilot CLI at {cli} does not run: {getattr(error, 'stderr', error)}") from None
