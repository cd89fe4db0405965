"""Measures where a model's time goes, and how fast a build of it runs."""
