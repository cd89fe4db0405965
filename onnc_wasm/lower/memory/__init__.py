"""Gives every buffer a fixed place."""
