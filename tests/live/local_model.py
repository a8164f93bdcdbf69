"""SmolLM2 (by Hugging Face, Apache-2.0) on llama.cpp's server. Both are fetched once, into Layover's cache folder."""

import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from huggingface_hub import snapshot_download

from sdk_bridge.copilot.download import cache_folder
from tests.support.waiting import eventually

from .weights import convert

REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
NAME = "smollm2"
WINDOW = 4096
FOLDER = cache_folder() / "live"


def fetch():
    """Returns the command that serves the model."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    template = ["--jinja", "--chat-template-file", Path(__file__).with_name("chat.jinja")]
    return [_server(), "--model", _weights(), *template, "--ctx-size", str(WINDOW), "--parallel", "1", "--temp", "0"]


@contextmanager
def serving(command, port):
    """Yields the base URL."""
    url, log_path = f"http://127.0.0.1:{port}/v1", FOLDER / f"{port}.log"
    with log_path.open("w") as log, subprocess.Popen([*command, "--port", str(port)], stderr=log) as server:
        try:
            eventually(lambda: server.poll() is not None or _is_ready(url), 120, "llama-server")
            if server.poll() is not None:
                raise SystemExit(f"llama-server stopped:\n{log_path.read_text()[-2000:]}")
            yield url
        finally:
            server.kill()
            log_path.unlink()


def _server():
    own = FOLDER / "llama.cpp"
    if found := shutil.which("llama-server") or shutil.which("llama-server", path=own / "bin"):
        return found
    if not (installer := next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)):
        raise SystemExit("Put llama.cpp's llama-server on the PATH, or else micromamba or conda, which can fetch it.")
    print("Installing llama.cpp from conda-forge", flush=True)
    channel = ["--override-channels", "--channel", "conda-forge"]
    subprocess.run([installer, "create", "--quiet", "--yes", "--prefix", own, *channel, "llama.cpp=*=cpu*"], check=True)
    return own / "bin" / "llama-server"


def _weights():
    if not (weights := FOLDER / f"{NAME}.gguf").exists():
        print(f"Fetching {REPOSITORY} (3.4 GB), and converting it", flush=True)
        source = snapshot_download(REPOSITORY, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"])
        convert(Path(source), unfinished := weights.with_suffix(".part"))
        unfinished.rename(weights)
    return weights


def _is_ready(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", trust_env=False).is_success
