"""Tensor arithmetic for lowerings: folded where it can be, else emitted as primitives."""
