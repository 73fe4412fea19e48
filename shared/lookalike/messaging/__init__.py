"""Communication between the services, over Redis."""
