"""Fit and sample models that you can run but cannot differentiate."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from enkal.core.public import *  # noqa: F403
    from enkal.explaining.public import *  # noqa: F403
    from enkal.filters.public import *  # noqa: F403
    from enkal.learning.kappa.public import *  # noqa: F403
    from enkal.learning.one_shot.public import *  # noqa: F403
    from enkal.optimizers.public import *  # noqa: F403
    from enkal.problem.public import *  # noqa: F403
    from enkal.results.public import *  # noqa: F403
    from enkal.running.public import *  # noqa: F403
    from enkal.samplers.public import *  # noqa: F403
    from enkal.saved.public import *  # noqa: F403
else:
    # A layer is imported when a name is first looked up in it, so importing enkal loads neither NumPy nor SciPy.
    _LAYERS = (
        *("saved", "core", "problem", "samplers", "optimizers", "results", "running", "filters"),
        *("learning.kappa", "learning.one_shot", "explaining"),
    )

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            return __dir__()
        # `from enkal import archive` asks here first, and must not set off the import of every layer.
        for layer in () if name.startswith("_") or find_spec(f"enkal.{name}") else _LAYERS:
            if name in (public := import_module(f"enkal.{layer}.public")).__all__:
                globals()[name] = getattr(public, name)
                return globals()[name]
        raise AttributeError(f"module 'enkal' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted(name for layer in _LAYERS for name in import_module(f"enkal.{layer}.public").__all__)
