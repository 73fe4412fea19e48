"""Parsing of LOOKALIKE_MILVUS_URL."""

import traceback

import pytest

from lookalike.domain.milvus_address import MilvusAddress
from lookalike.errors import SetupError


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("http://milvus", ("http://milvus:19530", "", "")),
        ("https://key@[::1]/", ("https://[::1]:443", "", "key")),
        ("http://root:a%40b%2F@milvus:7/images", ("http://milvus:7", "images", "root:a@b/")),
    ],
)
def test_url_is_split_into_address_database_and_token(url, expected):
    assert MilvusAddress.from_url(url) == MilvusAddress(*expected)


@pytest.mark.parametrize(
    "template",
    [
        "{}.db",
        "root:{}@milvus",
        "http://root:{}/x@milvus",
        "http://root:1/{}@milvus",
        "http://root:1#{}@milvus",
        "http://",
    ],
)
def test_malformed_url_is_refused_without_being_quoted(template):
    secret = "s3cret"
    with pytest.raises(SetupError, match="LOOKALIKE_MILVUS_URL") as error:
        MilvusAddress.from_url(template.format(secret))
    assert secret not in "".join(traceback.format_exception(error.value))


def test_password_is_redacted_from_text_and_repr():
    address = MilvusAddress.from_url("http://root:s3%2Fcret@milvus")
    assert address.redact_secret("bad token root:s3/cret") == "bad token root:***"
    assert "cret" not in repr(address)
