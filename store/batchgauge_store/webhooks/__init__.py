"""Webhooks: their addresses, the events stored for them, and the sending of those."""
