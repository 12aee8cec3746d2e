"""Messages for YAML that does not parse, or that parses into something its author did not mean."""

from __future__ import annotations

import re
from collections.abc import Collection

import yaml
from yaml.reader import ReaderError

from specrunner.spec.nodes import Node, Problem, Scalar, Source
from specrunner.spec.wording import likeliest_or_all, quoted

KEY_IS_NO_WORD = (
    "A key must be a word, and this is a list or a mapping. For a variable write `$name`, without braces."
)

_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u3000]"
_ODD_INDENT = re.compile(rf"^ *(?:-|(?:- +)?[\w.-]+:)?({_ODD_SPACE})", re.MULTILINE)
_DIGIT_GROUP = re.compile(r"0\d+(?:\.\d*)?")
_NUMBERS_IN_BRACKETS = re.compile(r"\(([-+*/$\w., ]*)\)")

# What a line that does not parse may hold, with the advice for it. The first match wins.
_SYNTAX_MISTAKES = [
    (re.compile(pattern), advice)
    for pattern, advice in (
        (r"^ *(?:- *)?(\t)", "This line is indented with a tab, and YAML allows only spaces. Replace it."),
        (r"^(```|~~~)", "This is a Markdown fence, copied with the spec. Remove it, and the one at the end."),
        (r"^(<{7}|={7}|>{7})", "This is the mark of a merge conflict. Keep one side, and remove the marks."),
        (f"({_ODD_SPACE})", "This is a no-break space, which YAML takes for a letter. Type an ordinary one."),
        (r"(\$\{(\w+)\})", "A variable takes no braces. Write:\n${1}"),
        (
            r"(?:: |[\[,] ?)((?:>=?|!=) ?\d[^\s,}\]]*)",
            'A version that starts with a sign needs quotes:\n"{0}"',
        ),
        (r"([“”‘’])", "Curly quotes do not quote anything in YAML. Type straight ones: \" or '."),
        (
            r"[{\[].*?((?:[\w)]| in |\w\([^()\[]*)\[.*\])",
            "Inside { } or [ ], YAML takes a formula's square brackets as its own. "
            "Put the formula on a line of its own, or in quotes.",
        ),
        (r": ([@`%].*)", "Text that starts with this sign needs quotes:\n'{0}'"),
        (r'("[^"]*\\[^"]*")', "In double quotes a backslash starts an escape. Use `/`, or single quotes."),
        (
            r"^[ -]*\w+: +((?:shape|values|file|formula): [^#]*?)\s*(?:#|$)",
            "A tensor's keys go in braces, or indented on the lines below:\n{{0}}",
        ),
        (
            r"^[ -]*\w+: +([^\s\"'{\[&][^#]*?:(?: [^#]*?)?)\s*(?:#|$)",
            "A colon and a space start a mapping. Give each key a line of its own or, if this is text, "
            'put it in quotes:\n"{0}"',
        ),
        (
            r"^[ -]*\w+: +([\"'\[].*[\"'\]] *[^\s#,\"'\]].*)",
            "Text that starts with a quote or a square bracket must be quoted as a whole.",
        ),
    )
]
_NO_SPACE_AFTER_COLON = re.compile(r"^[ -]*(([A-Za-z_]\w*):(\S.*))")
_NO_SPACE_AFTER_DASH = re.compile(r"^ *(-(\w.*))")
_NO_COLON = re.compile(r"^ *(([A-Za-z_]\w*)(?: *= *| +|$)([^:]*|[{\[].*))$")
_UNCLOSED = {"flow mapping": "`{`", "flow sequence": "`[`", "quoted scalar": "quote"}


def unreadable(error: ReaderError, data: bytes, source: Source) -> Problem:
    """The problem of a file that is not Unicode, or that holds a control character."""
    source.text = data.decode("utf-8", "replace")
    if error.encoding == "unicode":
        before = source.text.partition(chr(error.character))[0]
        message = (
            f"This file holds the control character U+{error.character:04X}, which YAML forbids. "
            "Remove it, and save the file as plain text in UTF-8."
        )
    else:
        before = data[: error.position].decode("utf-8", "replace")
        message = "This file is not Unicode text. Save it with the encoding UTF-8."
    return Problem(_place_after(before, source), message)


def refuse_odd_spaces(source: Source) -> None:
    """Raises a problem if a no-break space stands where YAML needs an ordinary one."""
    if not source.text.isascii() and (found := _ODD_INDENT.search(source.text)):
        raise Problem(
            _place_after(source.text[: found.start(1)], source),
            f"This is a no-break space (U+{ord(found[1]):04X}), as text copied from a web page often has. "
            "YAML does not take it for a space. Replace each with an ordinary one.",
        )


def syntax_problem(error: yaml.MarkedYAMLError, source: Source) -> Problem:
    """Words the parser's error as the typing mistake that most likely caused it."""
    mark = error.problem_mark
    here = Node(source, mark.line, mark.column) if mark else Node(source)
    start = Node(source, error.context_mark.line, error.context_mark.column) if error.context_mark else here
    for index, line in enumerate(source.lines[: here.line + 1]):
        if line.lstrip().startswith("//"):
            return Problem(
                Node(source, index, line.index("/"), 2), "A comment starts with `#`, not with `//`."
            )
    if source.line(here.line)[here.column :].startswith("\t"):
        # Without libyaml, a tab is refused even between a key and its value.
        return _common_mistake(here) or Problem(
            here, "This is a tab, where YAML allows only spaces. Replace it."
        )
    context = error.context or ""
    if "simple key" in context:
        here = start
    unclosed = next((sign for kind, sign in _UNCLOSED.items() if kind in context), None)
    if problem := _common_mistake(start if unclosed and start.line != here.line else here):
        return problem
    if unclosed:
        cause = "" if unclosed == "quote" else ", or a comma is missing after it"
        return Problem(start, f"This {unclosed} is never closed{cause}.")
    return _broken_key(here) or Problem(
        here,
        f"This is not valid YAML ({error.problem}). Check the indentation: keys of one mapping start in the "
        "same column, and so do the dashes of one list.",
    )


def _common_mistake(place: Node) -> Problem | None:
    line = place.source.line(place.line)[:300]
    for pattern, advice in _SYNTAX_MISTAKES:
        if found := pattern.search(line):
            message = re.sub(r"\{(\d)\}", lambda field: found[int(field[1]) + 1], advice)
            return Problem(Node(place.source, place.line, found.start(1), len(found[1])), message)
    return None


def _broken_key(place: Node) -> Problem | None:
    """A key that YAML took for text. The parser often notices only on the next line."""
    for index in (place.line, max(place.line - 1, 0)):
        line = place.source.line(index)[:300]
        if found := _NO_SPACE_AFTER_COLON.match(line):
            message = f"A colon needs a space after it. Write:\n{found[2]}: {found[3]}"
        elif found := _NO_SPACE_AFTER_DASH.match(line):
            message = f"A list's dash needs a space after it. Write:\n- {found[2]}"
        elif found := _NO_COLON.match(line):
            message = f"A key needs a colon after it. Write:\n{found[2]}: {found[3]}".rstrip()
        else:
            continue
        return Problem(Node(place.source, index, found.start(1), len(found[1])), message)
    return None


def tag_problem(place: Node, tag: str) -> Problem:
    """The problem of a YAML tag such as `!!python/object`."""
    return Problem(place, f"A spec takes no YAML tags, and {quoted(tag)} is one. If it is text, quote it.")


def missing_anchor(place: Node, name: str, anchors: Collection[str]) -> Problem:
    """The problem of an alias whose anchor is not defined above it."""
    advice = likeliest_or_all(name, anchors, "There is") if anchors else "Define it first."
    return Problem(place, f"No value above this line has the anchor {quoted(f'&{name}')}. {advice}")


def repeated_key(first: Scalar, second: Scalar) -> Problem:
    """The problem of a key that a mapping holds twice."""
    advice = "Start each test with a dash: `- name: ...`." if first.text == "name" else "Keep one of them."
    lines = f"on line {first.line + 1} and on line {second.line + 1}"
    return Problem(second, f"{quoted(first.text)} is written twice, {lines}. {advice}")


def repair_flow_list(items: list[Node], problems: list[Problem]) -> list[Node]:
    """Report values that commas tore apart inside `[ ]`, and put one placeholder in the place of each."""
    repaired: list[Node] = []
    index = 0
    while index < len(items):
        item, end = items[index], index + 1
        if isinstance(item, Scalar) and item.plain and end < len(items):
            if "(" in item.text and (end := _end_of_brackets(items, index)) > index + 1:
                item = _split_brackets(item, items[end - 1], problems)
            elif _is_digit_group(item, after := items[end]):
                item, end = _split_number(item, after, problems), end + 1
        repaired.append(item)
        index = end
    return repaired


def repair_flow_mapping(children: list[Node], problems: list[Problem]) -> list[Node]:
    """The same inside `{ }`, where a torn-off piece is a key with no value. Keys and values alternate."""
    if not any(isinstance(value, Scalar) and value.is_empty for value in children[1::2]):
        return children
    repaired: list[Node] = []
    index = 0
    while index < len(children):
        key, value = children[index : index + 2]
        index += 2
        end = index
        while end < len(children) and _is_bare_key(*children[end : end + 2]):
            end += 2
        if isinstance(key, Scalar) and _lacks_space(key, value):
            name, _, rest = key.text.partition(":")
            problems.append(Problem(key, f"A colon needs a space after it. Write:\n{name}: {rest}"))
            key, value = key.piece(name), Node(key.source)
        elif isinstance(value, Scalar) and value.text and value.plain and end > index:
            value, index = _split_value(value, children[index:end:2], problems), end
        repaired += key, value
    return repaired


def _is_bare_key(key: Node, value: Node) -> bool:
    """Whether `key` stands alone, with not even a colon."""
    if not (isinstance(key, Scalar) and isinstance(value, Scalar) and value.is_empty):
        return False
    has_colon = key.source.line(key.line).startswith(":", key.column + key.width)
    return not has_colon and not _lacks_space(key, value)


def _lacks_space(key: Scalar, value: Node) -> bool:
    return isinstance(value, Scalar) and value.is_empty and re.match(r"[\w.]+:\S", key.text) is not None


def _end_of_brackets(items: list[Node], start: int) -> int:
    """The index after the item that closes the round brackets of the one at `start`."""
    depth = 0
    for index in range(start, min(len(items), start + 100)):
        item = items[index]
        if isinstance(item, Scalar) and item.plain:
            depth += item.text.count("(") - item.text.count(")")
        if depth <= 0:
            return index + 1
    return start + 1


def _is_digit_group(number: Scalar, after: Node) -> bool:
    return (
        isinstance(after, Scalar)
        and after.column == number.column + number.width + 1
        and after.plain
        and _DIGIT_GROUP.fullmatch(after.text) is not None
        and number.text.lstrip("-").isdigit()
    )


def _span(first: Scalar, last: Node) -> tuple[Node, str]:
    line = first.source.line(first.line)
    end = last.column + last.width if last.line == first.line else len(line)
    return Node(first.source, first.line, first.column, end - first.column), line[first.column : end]


def _split_brackets(first: Scalar, last: Node, problems: list[Problem]) -> Node:
    place, text = _span(first, last)
    if numbers := _NUMBERS_IN_BRACKETS.fullmatch(text):
        advice = f"Use square brackets:\n[{numbers[1]}]"
    else:
        advice = f"Put it on a line of its own, or in quotes:\n'{text}'"
    problems.append(
        Problem(place, f"Inside {{ }} or [ ], YAML splits {quoted(text)} at each comma. {advice}")
    )
    return place


def _split_number(first: Scalar, last: Node, problems: list[Problem]) -> Node:
    place, text = _span(first, last)
    problems.append(Problem(place, comma_in_number(text)))
    return place


def _split_value(first: Scalar, pieces: list[Node], problems: list[Problem]) -> Node:
    if first.text.count("(") > first.text.count(")"):
        return _split_brackets(first, pieces[-1], problems)
    if _is_digit_group(first, pieces[0]):
        return _split_number(first, pieces[-1], problems)
    place, text = _span(first, pieces[-1])
    decimal = f", or for one number\n{text.replace(',', '.')}" if re.fullmatch(r"-?\d+,\d+", text) else ""
    message = (
        f"Inside {{ }}, a comma ends the value, so the rest of {quoted(text)} became a key with no value. "
        f'Give that key a value, or quote the whole:\n"{text}"{decimal}'
    )
    problems.append(Problem(place, message))
    return place


def comma_in_number(text: str) -> str:
    """The message for digits with commas between them, with each spelling that may be meant."""
    spellings = []
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", text):
        spellings.append(text.replace(",", ""))
    if text.count(",") == 1 and "." not in text:
        spellings.append(text.replace(",", "."))
    if not re.search(r",0\d", text):
        spellings.append(f"[{text.replace(',', ', ')}]")
    advice = f" Write:\n{' or '.join(spellings)}" if spellings else ""
    return f"{quoted(text)} has a comma in it. A number takes a decimal point, and no separators.{advice}"


def _place_after(text: str, source: Source) -> Node:
    return Node(source, text.count("\n"), len(text.rpartition("\n")[2]))
