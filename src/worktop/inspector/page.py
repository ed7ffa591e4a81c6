"""The inspector's one page, with its style and script inside it, and with sessions too when it is to be a file."""

from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from importlib.resources import files

from worktop.inspector.transcript import overview, to_bytes, transcript
from worktop.stores import Cursor, Key, Store

SCRIPTS = ("words", "dom", "session", "search", "charts", "messages", "call", "views", "main")


def page(data: bytes = b"") -> bytes:
    """The page's own policy lets it run only its own script, and reach only the server that it came from."""
    static = files(__package__) / "static"
    style = (static / "style.css").read_text("utf-8")
    script = '"use strict";\n' + "\n".join((static / f"{name}.js").read_text("utf-8") for name in SCRIPTS)
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:; "
        f"connect-src '{'none' if data else 'self'}'; base-uri 'none'; form-action 'none'"
    )
    head = (static / "page.html").read_text("utf-8").format(policy=policy, style=style)
    return head.encode() + data + f"<script>{script}</script>\n".encode()


def standalone(store: Store, titles: Mapping[Key, str], *, find: str = "") -> bytes:
    """A file that shows these sessions with no server. `find` is put in its search box."""
    listed, blocks = [], []
    for at, (key, title) in enumerate(titles.items()):
        cursor, bodies = store.read(key, Cursor())
        listed.append(key._asdict() | {"title": title} | overview(key, cursor, bodies))
        blocks.append(_block(f"session-{at}", transcript(key, bodies)))
    return page(b"".join([_block("index", {"sessions": listed, "find": find}), *blocks]))


def _block(name: str, value: object) -> bytes:
    return b'<script type="application/json" id="%s">%s</script>\n' % (name.encode(), to_bytes(value))


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
