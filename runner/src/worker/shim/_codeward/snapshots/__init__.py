"""Saves a session's interpreter and files, and restores them in another worker.

No template imports this package. Its text comes with the order, so other runs pay nothing for it.
"""
