"""Parses gin text into statements, with gin's parser. Nothing is looked up, imported or bound here."""

import re
import tokenize
from pathlib import Path
from typing import Any

from gin import config_parser

from .hints import syntax_fix
from .statements import Binding, Definition, Import, Include, Place, Statement, clip
from .values import MAX_NESTING, Macro, Reference, scoped, writable

# A triple-quoted string is matched first so that the bars in it are left alone.
_TABLE_ROW = re.compile(r"""(?P<string>(?s:'{3}.*?'{3}|"{3}.*?"{3}))|^[ \t]*\|(?: ?(?P<cell>.*)\|)?[ \t]*$""", re.M)


def parse(text: str, source: Path | str) -> list[Statement]:
    """The statements in the text. A syntax error becomes a UserError that shows the line and a likely fix."""
    text = _TABLE_ROW.sub(_without_bars, text) + "\n"
    if "\0" in text:  # Python's tokenizer does not survive it
        raise Place(source, text.count("\n", 0, text.index("\0")) + 1).error("it has a NUL byte. Save it as UTF-8.")
    parser = None
    try:
        parser = _Parser(text, source)
        return [_convert(raw, source) for raw in iter(parser.parse_statement, None) if not _is_block(raw)]
    except SyntaxError as error:
        line, cause = error.lineno or 1, error.msg
    except tokenize.TokenError as error:
        cause = error.args[0]
        line = text.count("\n") + 1 if "EOF in multi-line statement" in cause else error.args[1][0]
    lines = text.split("\n")
    start = parser.open_value_line if parser else None
    # An unclosed bracket or string is noticed on a later line, which is not the one to show.
    if start and (line >= len(lines) or re.match(r"\s*[\w./]+\s*=", lines[line - 1])) and start < line:
        line, cause = start, "This value never ends. Close its bracket or quote."
    written = lines[min(line, len(lines)) - 1].strip()
    raise Place(source, line).error(f"cannot read `{clip(written)}`. {syntax_fix(clip(written), cause)}")


def _without_bars(match: re.Match[str]) -> str:
    """Removes the bars of a one-column table, which is how code copied from a web page can arrive."""
    cell = (match["cell"] or "").rstrip()
    return match["string"] or (cell if cell.strip(" -:") else "")


def _is_block(raw: Any) -> bool:
    return isinstance(raw, config_parser.BlockDeclaration)  # its bindings follow, each complete


def _convert(raw: Any, source: Path | str) -> Statement:
    """Turns one of gin's statements into ours."""
    place = Place(source, raw.location.line_num)
    if isinstance(raw, config_parser.ImportStatement):
        return Import(raw.module, place)
    if isinstance(raw, config_parser.IncludeStatement):
        return Include(raw.filename, place)
    if raw.arg_name:
        return Binding(raw.scope, raw.selector, raw.arg_name, raw.value, place)
    return Definition(scoped(raw.scope, raw.selector), raw.value, place)


class _Unresolved(config_parser.ParserDelegate):
    """Makes gin's parser keep references and macros as names, instead of looking them up."""

    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Any:
        scope, _, name = scoped_configurable_name.rpartition("/")
        return Reference(scope, name, evaluate)

    def macro(self, macro_name: str) -> Any:
        return Macro(macro_name)


class _Parser(config_parser.ConfigParser):
    """gin's parser, extended to refuse the values that it would misread or crash on."""

    def __init__(self, text: str, source: Path | str) -> None:
        super().__init__(text, _Unresolved())
        self.source = source
        self.depth = 0
        self.open_value_line: int | None = None

    def parse_value(self) -> Any:
        token: Any = self.current_token
        place = Place(self.source, token.start[0])
        if self.depth > MAX_NESTING:
            raise place.error(f"this value is nested more than {MAX_NESTING} deep. Flatten it.")
        if self.depth == 0:
            self.open_value_line = place.line
        self.depth += 1
        try:
            value = super().parse_value()
        except TypeError:
            raise place.error("a list or dict cannot be a dict's key. Use a string, a number or a tuple.") from None
        self.depth -= 1
        if self.depth == 0:
            self.open_value_line = None
        if token.string == "-" and isinstance(value, Macro | Reference):  # gin would drop the sign
            raise place.error(f"gin does no arithmetic, so it cannot negate {value}. Write the number itself.")
        if not isinstance(value, list | tuple | dict) and not writable(value):
            raise place.error("this number is complex or too large. Write a real one; infinity is 1e999.")
        return value
