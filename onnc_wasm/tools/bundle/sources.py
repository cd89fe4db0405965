"""Finds the files to bundle, among those named, in a folder or in a Hugging Face repository."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from onnc_wasm.errors import Error, about
from onnc_wasm.support import progress

# How transformers.js names the file of each dtype.
SUFFIXES = {"fp32": "", "q8": "_quantized"} | {
    dtype: f"_{dtype}"
    for dtype in ("fp16", "int8", "uint8", "q4", "q4f16", "q2", "q2f16", "q1", "q1f16", "bnb4")
}
CONFIG = "config.json"

_REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?", re.ASCII)
_SETTINGS = (".json", ".txt", ".jinja", ".model")  # Of tokenizers and preprocessors.
_MERGED = "decoder_model_merged"
_UNMERGED = ("decoder_model", "decoder_with_past_model")


@dataclass(frozen=True)
class Found:
    """Files, by their paths below the bundle's `models/`."""

    models: dict[PurePosixPath, Path]
    settings: dict[PurePosixPath, Path]  # What a library reads beside the models.
    notes: list[str]


def find(sources: Sequence[str], dtypes: Sequence[str]) -> Found:
    found = Found({}, {}, [])
    files = [Path(source) for source in sources if _is_file(source)]
    if dtypes and len(files) == len(sources):
        raise Error("--dtype chooses among the files of a folder or a repository; none is named")
    if files:
        places = [Path(os.path.abspath(file)) for file in files]  # noqa: PTH100 (links stay)
        root = os.path.commonpath([place.parent for place in places])
        for place, file in zip(places, files, strict=True):
            found.models[PurePosixPath(place.relative_to(root).as_posix())] = file
    for source in (source for source in sources if not _is_file(source)):
        with about(source):
            _add(found, source, dtypes or ["fp32"])
    if absent := set(dtypes) - set(map(_dtype_of, found.models)):
        raise Error(f"--dtype {min(absent)}: no source has a model in it")
    return found


def _is_file(source: str) -> bool:
    path = Path(source)
    return not path.is_dir() and (path.exists() or path.suffix == ".onnx")


def _add(found: Found, source: str, dtypes: Sequence[str]) -> None:
    if (folder := Path(source)).is_dir():
        name = folder.resolve().name
        files = (file for file in (*folder.glob("*"), *folder.glob("onnx/*")) if file.is_file())
        listing = [file.relative_to(folder).as_posix() for file in files]
        models, notes = _choose(listing, dtypes)
    elif match := _REPOSITORY.fullmatch(source):
        name, hub = match[1], _Repository(match[1], match[2])
        listing = hub.files
        models, notes = _choose(listing, dtypes)
        # Exporters name external data after its model.
        with_data = [file for file in listing if file.startswith(tuple(models))]
        folder = hub.download([*with_data, *_settings(listing)])
    else:
        raise Error("no such file or folder, and not the name of a repository (OWNER/NAME)")
    for files_found, names in ((found.models, models), (found.settings, _settings(listing))):
        for file in names:
            path = folder / file
            if not files_found.setdefault(PurePosixPath(name, file), path).samefile(path):
                raise Error(f"another source is called {name!r} too, and both have {file}")
    found.notes.extend(f"{source}: {note}" for note in notes)


def _choose(listing: Iterable[str], dtypes: Sequence[str]) -> tuple[list[str], list[str]]:
    """The models of these dtypes, and a note for each part that has none of them."""
    models = [PurePosixPath(file) for file in sorted(listing) if file.endswith(".onnx")]
    folder = "onnx" if any(str(model.parent) == "onnx" for model in models) else "."
    parts: dict[str, dict[str, str]] = {}
    for model in (model for model in models if str(model.parent) == folder):
        dtype = _dtype_of(model)
        parts.setdefault(model.stem.removesuffix(SUFFIXES[dtype]), {})[dtype] = str(model)
    if not parts:
        raise Error("there is no .onnx file in it, or in its folder onnx/")
    present = list(dict.fromkeys(dtype for files in parts.values() for dtype in files))
    if set(present).isdisjoint(dtypes):
        raise Error(
            f"it has no model in {' or '.join(dtypes)}; --dtype may be {', '.join(present)}"
        )
    chosen, notes = [], []
    for part, files in parts.items():
        if part in _UNMERGED and not parts.get(_MERGED, {}).keys().isdisjoint(dtypes):
            continue
        chosen += [file for dtype, file in files.items() if dtype in dtypes]
        if files.keys().isdisjoint(dtypes):
            notes.append(f"{part} is left out: it is only in {', '.join(files)}")
    return chosen, notes


def _dtype_of(model: PurePosixPath) -> str:
    fitting = (dtype for dtype, end in SUFFIXES.items() if end and model.stem.endswith(end))
    return next(fitting, "fp32")


def _settings(listing: Sequence[str]) -> list[str]:
    """Only a folder with a configuration is a model's own, whose other files may be served."""
    at_top = (file for file in listing if "/" not in file and not file.startswith((".", "package")))
    return [file for file in at_top if file.endswith(_SETTINGS) and CONFIG in listing]


class _Repository:
    """At one commit, in the hub's own cache."""

    def __init__(self, name: str, revision: str | None) -> None:
        try:
            import huggingface_hub
        except ImportError:
            raise Error(
                "no such folder; to download a repository, install onnc-wasm's extra `hub`"
                " (pip install huggingface-hub)"
            ) from None
        self._client, self._name = huggingface_hub, name
        try:
            info = huggingface_hub.model_info(name, revision=revision)
        except Exception as error:  # Its failures have no common class.
            raise Error(f"no such folder, and the hub does not give it: {_gist(error)}") from None
        self._commit = info.sha
        self.files: list[str] = [file.rfilename for file in info.siblings or ()]

    def download(self, files: Sequence[str]) -> Path:
        """The folder that holds them."""
        for file in files:
            progress.report("downloading %s", file)
            try:
                path = self._client.hf_hub_download(self._name, file, revision=self._commit)
            except Exception as error:
                raise Error(f"cannot download {file}: {_gist(error)}") from None
        return Path(path).parents[file.count("/")]


def _gist(error: Exception) -> str:
    return " ".join(str(error).split("\n")[:3]).strip() or type(error).__name__
