"""Takes secrets and private paths out of what leaves a run's folder, such as wandb's config or a report."""

import re
from pathlib import Path
from typing import Any

HIDDEN = "(hidden)"
# Names that end in one of these. `max_new_tokens`, `tokenizer` and `observation_key` are no secrets.
SECRET_NAME = (
    r"(?:(?:api|access|secret|private|licen[cs]e|app|auth|client|ssh)[-_]?key(?:[-_]?id)?|token|secret|credentials?"
    r"|pass(?:word|wd|phrase)|authorization|cookie|signature|(?<![a-z])(?:auth|pwd|pass|sig|(?<![-_])key))"
)
QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# name=value, name: value and --name value, as in a URL, a command line, or a dict that is written out.
SECRET_VALUE = re.compile(
    rf"""({SECRET_NAME}['"]?\s*[:=]\s*|--[\w-]*{SECRET_NAME} )"""
    rf"""(?:{QUOTED}|[(\[{{].*?[)\]}}]|(?:Bearer )?[^\s,&'"}}]+)""",
    re.IGNORECASE,
)
LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]+(?=@)")
# A key under any name: by the prefix of a well-known issuer, or as a long word in which letters and digits alternate.
KEY = re.compile(r"\b(?:sk-|hf_|gh[a-z]_|wandb_v1_|AKIA|Bearer )[\w.-]{12,}|(?=(?:[a-zA-Z]*+\d++){3})[a-zA-Z\d]{20,}")
ANY_HOME = r"/(?:home|Users)/[^/\s'\",]+|/root"
PARENTS = re.compile(r"""(?<![^\s'"=,(\[])(?:/[^/'",=]+)+(?=(?:/[^/'",=]+){2})""")  # of an absolute path


def shareable(value: Any, name: str = "") -> Any:
    """A setting's value, a dict of settings or any text, with no secret and no absolute path.

    A secret is known by its name, by its place in a URL, or by its shape.
    """
    if value not in (None, "", True, False) and re.search(f"{SECRET_NAME}$", name, re.IGNORECASE):
        return HIDDEN
    if isinstance(value, dict):
        return {shareable(key): shareable(part, str(key)) for key, part in value.items()}
    if isinstance(value, list | tuple):  # such as a command line, where a flag names what follows it
        flags = ["", *(part if str(part).startswith("-") else "" for part in value)]
        return list(map(shareable, value, map(str, flags)))
    if not isinstance(value, str):
        return value
    text = SECRET_VALUE.sub(rf"\1{HIDDEN}", LOGIN_IN_URL.sub(HIDDEN, value))
    return KEY.sub(HIDDEN, PARENTS.sub("...", without_home(text)))


def without_home(text: str) -> str:
    """Writes ~ for this user's home folder, and for anyone's in the usual places: a run may be a colleague's."""
    own = re.escape(str(Path.home()))
    return re.sub(rf"""(?<![\w.~-])(?:{own}|{ANY_HOME})(?![^/\s'",:])""", "~", text)


def shareable_folder(name: str) -> str:
    """A run's name. A sweep writes values into it, and adds a digest where one was a path, a URL or a dict."""
    arm, seed = re.findall(r"(?s)^(.*?)(-seed\d+)?$", name)[0]
    return shareable(re.sub(r"=.*_(?=[0-9a-f]{6}$)", "=", arm)) + seed
