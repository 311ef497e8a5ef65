"""The soak: a real server under load and faults, held to account for every request."""
