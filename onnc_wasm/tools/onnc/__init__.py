"""ONNC's workflow: its three modes, its folder layout, and its headerless result files."""
