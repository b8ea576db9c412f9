"""Names arms after the settings in which they differ."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from ..runtime.privacy import shareable, shareable_folder

MOST_SETTINGS = 3  # in a name that is worked out from the differences between runs


def label(settings: Mapping[str, str]) -> str:
    """Settings as 'n_step=3, gamma=0.9'. One keeps its class only where the name would be ambiguous without."""
    short = {key: re.sub(r"[^/]*\.", "", key) for key in settings}
    uses = Counter(short.values())
    return ", ".join(f"{short[key] if uses[short[key]] == 1 else key}={plain(text)}" for key, text in settings.items())


def plain(text: str) -> str:
    """A value in gin's or JSON's syntax, without the quotes of a string or the @ and () of a reference."""
    if text == "null":
        return "None"
    if text in ("true", "false"):
        return text.title()
    if len(text) > 2 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    return text.removeprefix("@").removesuffix("()")


def environment_name(text: str) -> str:
    """An environment's id, without the module or file that defines it."""
    return shareable(plain(text).rpartition(":")[2])


def folder_name(path: PurePath, seed: int) -> tuple[str, bool]:
    """A run's folder without its seed, and whether ginrl named it. Such a name loses its digest too."""
    if default := re.fullmatch(rf"(.+)-[0-9a-f]{{6}}-seed{seed}", path.name):
        return default[1], True
    return re.sub(rf"(^|[-_]|[-_]?seed[-_]?){seed}$", "", shareable_folder(path.name)) or path.parent.name, False


def differing(arms: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
    """For each arm, its values of the few settings that tell the arms apart.

    Settings that only some arms have come last, since they mostly follow from another, such as the encoder's type.
    """
    keys = list(dict.fromkeys(key for arm in arms for key in arm))
    disputed = [key for key in keys if len({arm[key] for arm in arms if key in arm}) > 1]
    shared = [key for key in disputed if all(key in arm for arm in arms)]
    chosen = shared if len(shared) <= MOST_SETTINGS else []

    def groups(by: Sequence[str]) -> int:
        return len({tuple(arm.get(key) for key in by) for arm in arms})

    for key in [*shared, *disputed]:
        if len(chosen) < MOST_SETTINGS and groups([*chosen, key]) > groups(chosen):
            chosen = [*chosen, key]
    return [{key: arm[key] for key in chosen if key in arm} for arm in arms]


def common_part(names: Sequence[str], tasks: Sequence[str]) -> str:
    """What the names of a method's arms share, apart from their tasks: 'iql_2' of 'iql_2-hopper' and 'iql_2-walker'."""
    if any("=" in name for name in names):
        labels = [re.split(r", (?=[\w./]+=)", name) for name in names]
        return ", ".join(part for part in labels[0] if all(part in other for other in labels))
    names = [name.replace(task, "") for name, task in zip(names, tasks, strict=True)]
    shared = set.intersection(*(set(re.split(r"[-_ ]", name)) for name in names))
    words = re.findall(r"([-_ ]?)([^-_ ]+)", names[0])
    return "".join(separator + word for separator, word in words if word in shared).lstrip("-_ ")


def numbered(names: Sequence[str]) -> list[str]:
    """The names, with a number after each that occurs more than once."""
    counts = Counter(names)
    seen = Counter[str]()
    result = []
    for name in names:
        seen[name] += 1
        result.append(f"{name} ({seen[name]})" if counts[name] > 1 else name)
    return result
