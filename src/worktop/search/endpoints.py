"""OpenAI-compatible servers, as a setting names them."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import httpx2


def endpoint_in(setting: str, role: str) -> tuple[str, str, str | None] | None:
    """The model, base URL and key behind "openai:MODEL" or "https://HOST/v1#MODEL"."""
    kind, _, model = setting.partition(":")
    if kind == "openai" and model:
        return model, os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1"), os.environ.get("OPENAI_API_KEY")
    base_url, _, model = setting.partition("#")
    return (model, base_url, os.environ.get(f"{role.upper()}_API_KEY")) if kind in ("http", "https") and model else None


def client_for(base_url: str, api_key: str | None, timeout: float) -> httpx2.Client:
    import httpx2

    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    return httpx2.Client(base_url=base_url, headers=headers, timeout=timeout)
