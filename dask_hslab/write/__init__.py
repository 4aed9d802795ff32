"""Saving: lay a file out, encode its chunks on every core, and commit it whole or not at all."""
