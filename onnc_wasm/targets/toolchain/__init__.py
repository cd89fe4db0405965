"""Turns C into modules and native programs, keeping what it compiles in the cache."""
