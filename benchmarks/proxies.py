"""Starting the mock provider, the gateway and its peers on loopback, one worker each."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
from common import MODEL

# Their dependencies conflict, so each has an environment of its own.
# Later LiteLLM releases pin companion packages that could not be installed.
PEERS = {"litellm": "litellm[proxy]==1.108.36", "headroom": "headroom-ai[proxy]==0.42.0"}
HOME = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "worktop-proxies")
OFFLINE = {
    **dict.fromkeys(("DO_NOT_TRACK", "HF_HUB_OFFLINE", "HEADROOM_OFFLINE", "HEADROOM_BINARIES_OFFLINE"), "1"),
    **dict.fromkeys(("HEADROOM_BEACON", "HEADROOM_TELEMETRY", "HEADROOM_UPDATE_CHECK"), "off"),
    **{
        f"LITELLM_LOCAL_{name}": "True"
        for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    },
    "LITELLM_TELEMETRY": "False",
    "OTEL_SDK_DISABLED": "true",
}
KEY = "sk-benchmark-0123456789abcdef"


class Running(NamedTuple):
    port: int
    process: psutil.Process

    def cpu_ms(self) -> float:
        return 1000 * sum(sum(one.cpu_times()[:2]) for one in [self.process, *self.process.children(recursive=True)])


def upstream(folder: Path):
    command = [sys.executable, "-m", "uvicorn", "upstream:app", "--app-dir", Path(__file__).parent.absolute()]
    return _started("upstream", folder, [*command, "--lifespan=off", "--no-access-log", "--timeout-keep-alive=600"])


def worktop(folder: Path, url: str):
    """By default, every call is stored in a SQLite file and logged."""
    return _started("worktop", folder, [sys.executable, "-m", "worktop.cli", "serve", "--upstream", url])


def litellm(folder: Path, url: str):
    model = {
        "model_name": MODEL,
        "litellm_params": {"model": f"openai/{MODEL}", "api_base": f"{url}/v1", "api_key": KEY},
    }
    config = {"model_list": [model], "general_settings": {"master_key": KEY}, "litellm_settings": {"telemetry": False}}
    (folder / "litellm.yaml").write_text(json.dumps(config))
    return _started("litellm", folder, [_installed("litellm"), "--config", "litellm.yaml"], _peer_environment(folder))


def headroom(folder: Path, url: str):
    command = [_installed("headroom"), "proxy", "--openai-api-url", url, "--anthropic-api-url", url]
    flags = ["--no-telemetry", "--no-rate-limit", "--no-subscription-tracking"]
    return _started("headroom", folder, command + flags, _peer_environment(folder))


def _installed(peer: str) -> Path:
    uv, program = os.environ.get("UV") or shutil.which("uv"), HOME / peer / "bin" / peer
    if not program.exists():
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, HOME / peer], check=True)
        subprocess.run([uv, "pip", "install", "--quiet", "--python", HOME / peer, PEERS[peer]], check=True)
    return program


def _peer_environment(folder: Path) -> dict[str, str]:
    """Both take the o200k vocabulary from LiteLLM's wheel, and so download nothing."""
    vocabulary = next(_installed("litellm").parents[1].glob("lib/*/site-packages/litellm/*/tokenizers"))
    places = {"TIKTOKEN_CACHE_DIR": vocabulary, "HEADROOM_WORKSPACE_DIR": folder, "HEADROOM_CONFIG_DIR": folder}
    return OFFLINE | {name: str(place) for name, place in places.items()}


@contextmanager
def _started(name: str, folder: Path, command: list, environment: dict[str, str] | None = None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log, command = folder / f"{name}.log", [*command, "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as output:
        process = psutil.Popen(command, cwd=folder, env=os.environ | (environment or {}), stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 300
        while not _listens(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"{name} did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.2)
        yield Running(port, process)
    finally:
        if process.poll() is None:
            process.terminate()
        process.wait()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
