"""The real Copilot CLIs that the tests run, and a wrapper that makes one misbehave."""

import json
import shlex
import sys
from pathlib import Path

import psutil

from sdk_bridge.copilot import download

from .downloads import downloaded

CURRENT, PROTOCOL_2, EARLY_PROTOCOL_3 = download.PINNED_VERSION, "0.0.420", "0.0.423"
WHOLE = f"{CURRENT}+cli"  # the same release as people install it, with its terminal interface
OLD_SHA512 = {
    PROTOCOL_2: "iL2NpZvXIDZ+3lw7sO2fo5T0nKmP5dZbU2gdYcv+SFBm/ONhCxIY5VRX4yN/9VkFaa9ePv5JzCnsl3vZINiDxg==",
    EARLY_PROTOCOL_3: "BW+cfsH89fbxXaeFWt0LQihipfGHezdxIn3ue1CzWnNvBZU/hFQTp9YaP5ROjTJJ4VZYKZE+9QWsRfSsD+rJ/A==",
}  # of the linux-x64 packages
OLD = list(OLD_SHA512)
EVERY = [CURRENT, *OLD]


@downloaded
def cli(version=CURRENT):
    if version in OLD:
        return download.fetch_cli(version, OLD_SHA512[version], print)
    return download.pinned_cli(print) if version == WHOLE else download.pinned_runtime(print)


def tampered(folder, fault, argument=None, version=CURRENT):
    """An executable that runs the real CLI behind `tamper.py`."""
    path = folder / f"copilot-{fault}"
    command = [sys.executable, Path(__file__).with_name("tamper.py"), fault, json.dumps(argument), cli(version)]
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    path.chmod(0o755)
    return path


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
