"""Says which environment a Minari dataset is for. Its metadata is only read as text: nothing is imported."""

import inspect
import json
import math
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import minari
from .paths import locate, visible_files

# The advice is a command that users copy, so only plain names are taken from the file.
ENV_ID = re.compile(r"\w[\w./-]{0,99}", re.ASCII)
ENTRY_POINT = re.compile(r"([A-Za-z_]\w{0,99})[\w.]*:[\w.]+", re.ASCII)
REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]{0,99}(\[[\w,-]+\])?( ?[<>=!~]=? ?[\w.*]+,?){0,4}", re.ASCII)


@dataclass(frozen=True)
class RecordedEnvironment:
    id: str
    module: str | None  # the package that defines it, unless that is gymnasium
    requirements: list[str]
    kwargs: dict[str, Any]
    max_episode_steps: int | None
    wrapped: bool
    for_scoring: bool  # the metadata names it for evaluation, beside the one that the data was recorded in
    references: tuple[float, float] | None  # the returns of a random and of an expert policy in it

    def differences(self, env: Any) -> dict[str, Any]:
        """The stated arguments that `env` does not have, if it is this environment."""
        spec = getattr(env, "spec", None)
        if spec is None or spec.id != self.id:
            return {}
        defaults = {name: each.default for name, each in inspect.signature(type(env.unwrapped)).parameters.items()}
        own = defaults | spec.kwargs
        as_json = {key: json.loads(json.dumps(own.get(key), default=str)) for key in self.kwargs}
        return {key: value for key, value in self.kwargs.items() if as_json[key] != value}

    @property
    def advice(self) -> str:
        """The flags that give this environment, and what to install for it."""
        words = ["--env", f"{self.module}:{self.id}" if self.module else self.id]
        if self.kwargs:
            words += ["-b", f"GymTask.kwargs = {self.kwargs!a}"]
        if self.max_episode_steps:
            words += ["-b", f"GymTask.max_episode_steps = {self.max_episode_steps}"]
        role = "is to be scored" if self.for_scoring else "was recorded"
        sentences = [f"The data {role} in {self.id}, by its Minari metadata. For that environment, give:"]
        sentences.append(f"  {' '.join(map(_quoted, words))}")
        if self.requirements:
            sentences.append(f"It needs: pip install {shlex.join(self.requirements)}")
        elif self.module:
            sentences.append(f"It needs the package that provides the module {self.module}.")
        if self.wrapped:
            sentences.append("It had wrappers too ('additional_wrappers'), which you must bind as GymTask.wrappers.")
        return "\n".join(sentences)


def _quoted(word: str) -> str:
    """Double quotes where they are safe in a shell, since a binding's own single quotes then stay readable."""
    return f'"{word}"' if "'" in word and not re.search(r'["$`\\!]', word) else shlex.quote(word)


def recorded_environments(name: str) -> list[RecordedEnvironment]:
    """The environments that the Minari datasets behind a path name."""
    path = locate(name)
    if path.is_dir():
        files = filter(minari.is_metadata, visible_files(path))
    else:
        files = [path.with_name(minari.METADATA)] if minari.is_main_file(path) or minari.is_metadata(path) else []
    return [found for file in files if (found := _environment_in(file))]


def _environment_in(file: Path) -> RecordedEnvironment | None:
    """None if the metadata names none in Minari's form. A damaged file is reported when the dataset is read."""
    try:
        metadata = json.loads(file.read_bytes())
        spec = json.loads(metadata.get("eval_env_spec") or metadata["env_spec"])
        if not ENV_ID.fullmatch(spec["id"]):
            return None
        entry_point = ENTRY_POINT.fullmatch(spec.get("entry_point") or "")
        limit = spec.get("max_episode_steps")
        low, high = (metadata.get(f"ref_{end}_score") for end in ("min", "max"))
        stated = isinstance(low, int | float) and isinstance(high, int | float) and -math.inf < low < high < math.inf
        return RecordedEnvironment(
            spec["id"],
            entry_point[1] if entry_point and entry_point[1] != "gymnasium" else None,
            [each for each in metadata.get("requirements") or [] if REQUIREMENT.fullmatch(each)],
            {key: value for key, value in (spec.get("kwargs") or {}).items() if key != "render_mode"},
            limit if isinstance(limit, int) else None,
            bool(spec.get("additional_wrappers")),
            metadata.get("eval_env_spec") not in (None, metadata.get("env_spec")),
            (float(low), float(high)) if stated else None,
        )
    except (AttributeError, LookupError, OSError, OverflowError, RecursionError, TypeError, ValueError):
        return None
