"""What worktop serves over HTTP: the gateway, and the access checks that all of its web apps share."""

from importlib.util import find_spec

from worktop.errors import MissingExtra

if not all(map(find_spec, ("aiohttp", "fastapi", "jwt", "prometheus_client", "uvicorn"))):
    raise MissingExtra("Serving over HTTP", "server")
