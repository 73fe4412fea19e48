"""The gateway service: HTTP API, authentication, validation, OpenAPI document and web page."""
