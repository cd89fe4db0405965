"""Figures and progress as people read them."""
