"""Writes a planned program as C and a weight file. It decides nothing."""
