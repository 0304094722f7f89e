"""The Python client, and the HTTP connection and file transfers that it is built on."""

from batchgauge.client.client import Client, RemoteJob

__all__ = ["Client", "RemoteJob"]
