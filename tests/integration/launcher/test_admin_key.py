"""The gateway never uses an exported client key as its admin key."""

import pytest
from pydantic import SecretStr

from lookalike.errors import ForbiddenError
from lookalike.launcher.ports import find_free_port
from lookalike_gateway.app import create_app
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.signed_urls import UrlSigner
from tests.support.services import get_startup_error

CLIENT_KEY = "lk_" + "k" * 43


def test_gateway_fails_to_start_with_only_client_key(settings):
    settings = settings.model_copy(update={"api_key": SecretStr(CLIENT_KEY), "port": find_free_port()})
    error = get_startup_error(settings, "serve", "gateway")
    assert "Set LOOKALIKE_ADMIN_KEY" in error
    assert CLIENT_KEY not in error


def test_gateway_rejects_exported_client_key_for_authentication_and_signing(settings):
    gateway = GatewayContext.from_settings(
        settings.model_copy(update={"api_key": SecretStr(CLIENT_KEY), "admin_key": SecretStr("custom")})
    )
    try:
        client = create_app(gateway).test_client()
        assert client.get("/v1/keys", headers={"Authorization": f"Bearer {CLIENT_KEY}"}).status_code == 401
        assert client.get("/v1/keys", headers={"Authorization": "Bearer custom"}).status_code == 200
        with pytest.raises(ForbiddenError):
            gateway.url_signer.verify_signed_path(UrlSigner(CLIENT_KEY, 60).sign_token("a/b").removeprefix("/t/"))
    finally:
        gateway.catalog.close()
