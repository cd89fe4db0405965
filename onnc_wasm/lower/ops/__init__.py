"""The lowerings of ONNX's operators, a file for each family. Importing them registers them."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
