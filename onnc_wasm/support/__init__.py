"""Plumbing that every stage may use: safe writing, the cache, and text for people."""
