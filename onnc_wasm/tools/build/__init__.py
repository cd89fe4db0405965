"""`build`: from a model to a build folder, through the cache where nothing has changed.

Importing numpy and onnx takes longer than all the rest of such a rebuild, so this package leaves
that until it has to compile.
"""

from onnc_wasm.tools.build.folder import Build, build

__all__ = ["Build", "build"]
