"""The real servers and browsers around the service, on loopback."""
