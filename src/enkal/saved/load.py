"""One function for every kind of finished answer."""

from pathlib import Path
from typing import Any

from enkal import archive
from enkal.errors import InputError

_NEED_THEIR_MODEL = {"run": "ek.Run.load(path, problem, method)", "filter": "ek.Filter.load(path, model, method)"}


def load(path: archive.PathLike) -> Any:
    """The `Result`, `Explanation`, `Sensitivity`, `OneShotResult`, `LearnedRegularization` or `Track` in a file."""
    if Path(path).is_dir():
        raise InputError(
            f"{path} is a folder, not a saved result. If it is a store, repeat the call that made it, which returns "
            "a finished study's result. `enkal status FOLDER` shows how far it has come"
        )
    kind = archive.kind_of(path)
    if kind in _NEED_THEIR_MODEL:
        raise InputError(f"{path} holds a {kind}, not a result. Go on with {_NEED_THEIR_MODEL[kind]}")
    if kind == "track":
        from enkal.filters.tracks.track import Track

        return Track.load(path)
    if kind == "one-shot result":
        from enkal.learning.one_shot.result import OneShotResult

        return OneShotResult.load(path)
    if kind == "learned regularization":
        from enkal.learning.kappa.result import LearnedRegularization

        return LearnedRegularization.load(path)
    if kind == "explanation":
        from enkal.explaining.explanation import Explanation

        return Explanation.load(path)
    if kind == "sensitivity":
        from enkal.explaining.sobol.result import Sensitivity

        return Sensitivity.load(path)
    from enkal.results.result import Result

    return Result.load(path)
