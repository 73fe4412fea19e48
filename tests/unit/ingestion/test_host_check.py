"""The check that decides which hosts the fetcher may contact. No connection is opened."""

import httpx
import pytest

from lookalike.ingestion.http_fetcher import FetchError, resolve_allowed_host
from lookalike.settings import Settings

PRIVATE_HOSTS = [
    *("127.0.0.1", "localhost", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.0.1", "100.64.0.1"),
    *("[::1]", "[::]", "[fe80::1]", "[fd00::1]", "[::ffff:10.0.0.1]", "2130706433", "0x7f.1", "224.0.0.1"),
]


@pytest.mark.parametrize("host", PRIVATE_HOSTS)
def test_resolve_allowed_host_rejects_private_address(host):
    with pytest.raises(FetchError, match="ALLOWED_HOSTS"):
        resolve_allowed_host(httpx.URL(f"http://{host}/"), Settings())


def test_resolve_allowed_host_accepts_public_address_and_listed_host():
    assert resolve_allowed_host(httpx.URL("https://1.1.1.1/"), Settings()) == "1.1.1.1"
    assert resolve_allowed_host(httpx.URL("http://NAS.lan/"), Settings(allowed_hosts="nas.lan")) == "nas.lan"
