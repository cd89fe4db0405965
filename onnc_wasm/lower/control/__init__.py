"""Branches and loops at run time, built from tensor arithmetic."""
