"""Stores weights in fewer bits, to be widened at load."""
