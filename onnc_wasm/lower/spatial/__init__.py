"""Sliding windows and resampling: the geometry that operators on images share."""
