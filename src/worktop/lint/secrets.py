"""Credentials in a request's text. Only telling shapes count: agents' texts are full of hashes and ids."""

import re
from collections.abc import Iterator

from worktop.lint.finding import Finding

_SHAPES = {
    "an API key": r"\b(?:sk-(?=[\w-]{0,60}\d)[\w-]{20,}|[sr]k_live_\w{16,}|AIza[\w-]{35}|hf_[A-Za-z0-9]{30,})",
    "a cloud access key": r"\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|LTAI[A-Za-z0-9]{12,20}|AKID[A-Za-z0-9]{32})\b",
    "an access token": r"\b(?:gh[pousr]_\w{36,}|github_pat_\w{40,}|glpat-[\w-]{20,}|xox[abprs]-[\w-]{20,})"
    r"|\bBearer (?!eyJ|sk-)(?=[\w.~+/-]{0,40}\d)[\w.~+/-]{24,}",
    "a signed token": r"(?<![\w-])eyJ[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{20,}",
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:\s|\\[rn])+[A-Za-z0-9+/]{32,}",
    "a password in a URL": r"://[^\s:/@]{0,64}:(?P<value>(?=[^\s/@]{0,64}[\d!#%])[^\s/@]{6,64})@[\w-]",
    "a password or key": r"(?i:password|passwd|secret|secret[_ -]?(?:access[_ -])?key|api[_ -]?key|access[_ -]?token"
    r"|密码|口令|密钥)(?:\\?[\"'])?\s?(?:[:=：是为]|is )\s?(?:\\?[\"'])?"
    r"(?P<value>(?=[\w!@#%^&*+/-]{0,64}\d)(?=[\w!@#%^&*+/-]{0,64}[A-Za-z])[\w!@#%^&*+/-]{8,}+)(?![(\[]|\.\w)",
}
_PATTERNS = {kind: re.compile(shape, re.ASCII) for kind, shape in _SHAPES.items()}
_STAND_IN = re.compile(
    r"(?i)example|your|xxxx|\*\*\*|dummy|fake|placeholder|redacted|changeme|test|password|secret|[${<]"
)


def check_secrets(where: str, text: str) -> Iterator[Finding]:
    for kind, pattern in _PATTERNS.items():
        if any(not _STAND_IN.search(found[found.lastgroup or 0]) for found in pattern.finditer(text)):
            fix = "Revoke it: the provider and the log have it. Keep keys in the tool's own code or the run's context."
            yield Finding("secret", where, f"It holds what looks like {kind}.", fix)
            return
