"""Opens the modules that were pickled under release 0.2, which kept their classes here.

Pickle imports this as the package of each such class, and then finds the old modules listed.
"""

import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

_MOVED = {
    "networks.aspect_classifier": ".bert.classifier",
    "inputs.subwords": ".bert.formats",
    "inputs.encoding": ".bert.encoding",
}


def _find(old: str, name: str) -> object:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(import_module(_MOVED.get(old, f".app.models.{old}"), __package__), name)


_root = Path(__file__).parent / "app" / "models"
_paths = (path.relative_to(_root).with_suffix("") for path in _root.rglob("*"))
for _old in {".".join(path.parts) for path in _paths if "__" not in str(path)} | _MOVED.keys():
    _module = sys.modules[f"{__name__}.{_old}"] = ModuleType(f"{__name__}.{_old}")
    vars(_module)["__getattr__"] = partial(_find, _old)
