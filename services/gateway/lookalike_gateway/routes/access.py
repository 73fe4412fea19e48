"""Routes for API keys, sign-in and webhooks."""

from lookalike.ingestion.http_fetcher import check_webhook_url
from lookalike.models import Key, Keys, NewKey, NewWebhook, SignIn, Webhook, Webhooks
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.key_options import resolve_key_options
from lookalike_gateway.routing import Routes

routes = Routes("Keys and webhooks")


@routes("POST", "/v1/keys", "admin", status=201, requires_global_key=True)
def create_key(gateway: GatewayContext, body: NewKey) -> Key:
    """Create a key

    Its secret is returned only in this response, and is stored as a hash.
    """
    return gateway.catalog.keys.create_key(resolve_key_options(body, gateway.settings))


@routes("GET", "/v1/keys", "admin", requires_global_key=True)
def list_keys(gateway: GatewayContext) -> Keys:
    """List the keys"""
    return Keys(keys=gateway.catalog.keys.list_keys())


@routes("GET", "/v1/keys/current", "search")
def get_current_key(key: Key) -> Key:
    """Get the role and scope of the request's key

    Its `filter` is omitted, because it may name hidden fields and values.
    """
    return key.model_copy(update={"filter": None})


@routes("DELETE", "/v1/keys/{key_id}", "admin", status=204, requires_global_key=True)
def revoke_key(gateway: GatewayContext, key_id: str) -> None:
    """Revoke a key, effective from the next request"""
    gateway.catalog.keys.revoke_key(key_id)


@routes("POST", "/v1/sign-in-codes", "admin", status=201, requires_global_key=True)
def create_sign_in_code(gateway: GatewayContext, key: Key) -> SignIn:
    """Create a single-use code for a sign-in link to the web page"""
    return SignIn(code=gateway.catalog.keys.create_code(key, gateway.settings.get_secret("api_key")))


@routes("POST", "/sign-in", None, status=201)
def sign_in(gateway: GatewayContext, body: SignIn) -> Key:
    """Exchange a code for a key"""
    return gateway.catalog.keys.redeem_code(body.code, gateway.settings.get_secret("api_key"))


@routes("POST", "/v1/webhooks", "admin", status=201, requires_global_key=True)
def create_webhook(gateway: GatewayContext, body: NewWebhook) -> Webhook:
    """Register a webhook

    Events are signed as Standard Webhooks specifies, and delivered at least once, in any order.
    """
    check_webhook_url(body.url, gateway.settings)
    return gateway.catalog.webhooks.create_webhook(body)


@routes("GET", "/v1/webhooks", "admin", requires_global_key=True)
def list_webhooks(gateway: GatewayContext) -> Webhooks:
    """List the webhooks"""
    return Webhooks(webhooks=gateway.catalog.webhooks.list_webhooks())


@routes("DELETE", "/v1/webhooks/{webhook_id}", "admin", status=204, requires_global_key=True)
def delete_webhook(gateway: GatewayContext, webhook_id: str) -> None:
    """Delete a webhook and its undelivered events"""
    gateway.catalog.webhooks.delete_webhook(webhook_id)
