"""Selection of the admin key from the `api_key` and `admin_key` settings."""

import pytest
from pydantic import SecretStr

from lookalike.errors import SetupError
from lookalike.settings import Settings

CLIENT_KEY = "lk_" + "k" * 43


@pytest.mark.parametrize(
    ("api_key", "admin_key", "expected"),
    [
        ("custom", None, "custom"),
        ("other", "custom", "custom"),
        (CLIENT_KEY, "custom", "custom"),
        (CLIENT_KEY, None, None),
        (f" {CLIENT_KEY}\n", None, None),
        ("lk_admin.0123", None, None),
        (None, "lk_admin.0123", "lk_admin.0123"),
    ],
)
def test_get_admin_key_prefers_admin_key_and_ignores_issued_keys(api_key, admin_key, expected):
    assert Settings(api_key=api_key, admin_key=admin_key).get_admin_key() == (expected and SecretStr(expected))


def test_get_admin_key_rejects_client_key_as_admin_key():
    with pytest.raises(SetupError, match="issued to a client"):
        Settings(admin_key=CLIENT_KEY).get_admin_key()
