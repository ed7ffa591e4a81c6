"""`worktop serve`: the gateway."""

import secrets
from typing import Annotated, Any

import typer

from worktop.cli.options import ConfigOption, ReserveOption, StoreOption, WindowOption
from worktop.settings import load_settings


def command(
    upstream: Annotated[
        str | None,
        typer.Option("--upstream", metavar="URL", help="The provider's base URL, such as https://api.openai.com/v1."),
    ] = None,
    host: Annotated[str, typer.Option("--host", metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option("--port", metavar="PORT", min=0, max=65535, help="0 takes a free one.")] = 8787,
    workers: Annotated[int, typer.Option("--workers", metavar="N", min=1, help="Processes to serve with.")] = 1,
    window: WindowOption = None,
    reserve: ReserveOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
    no_recall: Annotated[bool, typer.Option("--no-recall", help="Add no tool to any request.")] = False,
    observe: Annotated[
        bool, typer.Option("--observe", help="Change nothing, store no text, and report what would be saved.")
    ] = False,
    inspect: Annotated[
        bool, typer.Option("--inspect", help="Serve the inspector too, behind a token that is printed.")
    ] = False,
) -> None:
    """Fit the requests of any OpenAI or Anthropic client on their way to the provider."""
    from worktop.server.run import serve

    gateway = _given(upstream=upstream, recall=False if no_recall else None, observe=observe or None)
    if inspect and load_settings({}, config).gateway.inspector_token is None:
        gateway["inspector_token"] = token = secrets.token_urlsafe(24)
        address = f"[{host}]" if ":" in host else host
        print(f"Inspector: {f'http://{address}:{port}' if port else ''}/inspector/#token={token}", flush=True)
    serve(_given(window=window, reserve=reserve, store=store, gateway=gateway), config, host, port, workers)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
