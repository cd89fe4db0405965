"""Looks inside a model and its compiled plan. docs/python.md is the guide."""
