"""Puts an example's page beside its builds."""

import shutil
import subprocess
from pathlib import Path

PAGE = Path(__file__).parent / "page"


def write_page(name: str, folder: Path) -> None:
    for file in (f"{name}.html", f"{name}.js", "common.js", "style.css", "package.json"):
        shutil.copy(PAGE / file, folder)
    subprocess.run(["npm", "install", "--silent", "--ignore-scripts"], cwd=folder, check=True)
    print(f"Run `python -m http.server -d {folder}`, and open http://localhost:8000/{name}.html")
