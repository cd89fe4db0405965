"""Reads out of a tensor what the compiler has to know: shapes, axes, pads."""
