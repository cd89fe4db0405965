"""Makes an int8 model in QDQ form from a float one, calibrated by running it."""
