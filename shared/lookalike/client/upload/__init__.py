"""The implementation of `Client.add`."""
