"""What every backend or format must do, as pytest classes. Subclass one, and provide the fixture that it names."""

import pytest

pytest.register_assert_rewrite("worktop.testing.format", "worktop.testing.index", "worktop.testing.store")

from worktop.testing.format import FormatContract  # noqa: E402
from worktop.testing.index import IndexContract  # noqa: E402
from worktop.testing.store import StoreContract  # noqa: E402

__all__ = ["FormatContract", "IndexContract", "StoreContract"]
