"""Turns the nodes of a model into primitives."""
