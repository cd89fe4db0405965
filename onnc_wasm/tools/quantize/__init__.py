"""Makes a quantised model from a float one: int8 in QDQ form by running it, or 4-bit weights."""
