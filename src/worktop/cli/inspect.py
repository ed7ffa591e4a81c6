"""`worktop inspect`: the inspector over a store."""

import secrets
import socket
import sys
from typing import Annotated
from urllib.parse import quote

import typer

from worktop.cli.options import ConfigOption, StoreOption, existing_engine
from worktop.cli.output import say, warn


def command(
    store: StoreOption = None,
    config: ConfigOption = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8788,
    show_retracted: Annotated[
        bool, typer.Option("--show-retracted", help="Show retracted text in the calls that sent it.")
    ] = False,
) -> None:
    """See what the model saw on each call of the stored sessions, in a browser.

    Prints a link that holds a new token. Whoever has it can read every session in the store.
    """
    from worktop.inspector.app import inspector_app

    token, six = secrets.token_urlsafe(24), ":" in host
    with (
        existing_engine(store, config, embedder="", reranker="") as engine,
        socket.create_server((host, port), family=socket.AF_INET6 if six else socket.AF_INET) as listener,
    ):
        import uvicorn

        address, port = listener.getsockname()[:2]
        if not (address.startswith("127.") or address == "::1"):
            warn("This is plain HTTP, so the token and the conversations can be read on the network.")
        say(f"Inspector: http://{f'[{host}]' if six else host}:{port}/#token={quote(token)}")
        sys.stdout.flush()
        app = inspector_app(engine.store, token, index=engine.index, show_retracted=show_retracted)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
