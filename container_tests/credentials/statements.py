"""Pairing names with their values, in code and settings of any language.

No language is parsed. A value belongs to a name if it follows it in one statement, with no other name between them.
"""

import re
from typing import Iterator, Tuple

_HINT = re.compile(rb"token|secret|pass|pat\b|priv\b|key|pwd|pw\b|psk\b|auth|login|credential")
_NAME_SO_FAR = re.compile(rb"(?:checksum/)?[\w.-]{0,60}\Z")  # Helm's annotations begin so
_REST_OF_A_NAME = re.compile(rb"[\w.-]{0,60}")
_CDATA = re.compile(rb"<!\[CDATA\[(\S{0,2000}?)\]\]>")
_COMMENTS_IN_A_STATEMENT = re.compile(rb"(?<=[(\[{,=:])(?:\s+(?:#|//)[^\n]*)+(?=\n)")
_LONGEST_STATEMENT = 2400
# Minified code has few ends of statements, so there a value has to be close to its name.
_MOST_CLAUSES_IN_A_LINE, _CLOSE = 20, 10

# These name no value of their own: `Field(default="...")`, or a `value:` under Kubernetes's `name:`.
_NEUTRAL = rb"(?:default\w*|fallback|(?:parameter)?value|string|key)"
# A line goes on if it ends in the middle of something, or if the next one only gives or describes the value.
_GOES_ON = (
    rb"""(?<=[(\[{,=\\])\n|(?<= or| \|\|| \?\?)\n|(?<=:)\n(?=[ \t-]*["'])"""
    rb"|\n(?=[ \t)]*(?:or |\|\||\?\?))"
    rb"""|\n(?=[ \t]*["<]?(?:%s|type|description|sensitive)"? *[:=>])""" % _NEUTRAL
)
_STATEMENT = re.compile(rb"""(?i)(?:"[^"\n]*"|'[^'\n]*'|>[^\s<]*<|[^\n;]|%s)*""" % _GOES_ON)
# `token: Optional[str] =`, or Go's `token string =`.
_TYPE = re.compile(rb"(?::(?:[\w\[\]|.,& ]|\([^\n()]*\)){1,80}| +string *)(?==)")
# As an argument, as an index, or as a word in a sentence, a name is only being used.
_ONLY_USED = re.compile(rb"[,)\]]|[ \t]+(?!or\b|value\b)[A-Za-z]+\b(?![\"'])")
_PART = re.compile(
    rb"""(?P<around>["']?)(?P<name>[\w.-]+)(?P=around)[ \t]*(?:=(?![=>])|:(?![:/])(?!(?<=["']:)$))"""
    rb"""|(?P<quote>"{3}|'{3}|["'`])(?P<quoted>[^\n]*?)(?P=quote)"""
    rb"""|>(?P<in_xml>[^\s<>]+)<|[\w.-]+"""
)
# With no quotes, only punctuation may stand between the two. `&anchor` and `!!str` are YAML's, and `:-` a shell's.
_BARE = re.compile(
    rb"""(?i)(?:[ \t]+|(?:["'\]]*[ \t]*(?:[?:]?=|:-?|,(?=[\w+/=-]+\}))[ \t]*)(?:(?:&|!!)\w+ +|\[\[)?"""
    rb"""|["',:{\s]+value"?:[ \t]*)([\w+/-]{20,300}={0,2})(?![\w+/=.(-])"""
)
# A value with a line to itself: in YAML, NestedText, INI or XML, in a long string or in a here-document.
_ON_ITS_OWN_LINE = re.compile(
    rb"""(?:["',:\s]+value)?"""
    rb"""["']?[ \t]*(?:[:=>][ \t]*(?:[|>][+-]?|<<-?\w+|\s*(?:"{3}|'{3}))?[ \t]*\n[ \t]*(?:[->] )?|\n[ \t]*- )"""
    rb"""([^\s"'<:(=]{12,2000}={0,2})[ \t]*(?:\n|\Z|"{3}|'{3}|</)"""
)
# Each entry of a table such as `passwords` has the name of a service or of a user. A tokenizer has `tokens` too.
_TABLE_NAME = rb"(?:passwords|secrets|api_?keys|(?:api|access|auth)_?tokens)"
_TABLES = [
    re.compile(rb"(?im)^( *)\w{0,60}(?:%s|tokens):[ \t\r]*\n(?P<entries>(?:\1 +.*\n?)+)" % _TABLE_NAME),  # YAML's
    re.compile(rb"(?im)^\[[\w.]{0,60}(?:%s|tokens)\](?P<entries>(?:\s*^[^\[\s].*)+)" % _TABLE_NAME),  # TOML's
    re.compile(
        rb"""(?i)%s["']?(?:: [\w\[\], ]{1,40})? ?[=:] ?(?:\{|dict\()(?P<entries>[^{}()]{0,5000})""" % _TABLE_NAME
    ),
]
_CALL_OF_A_CLIENT = re.compile(
    rb"(?:[cC]onnect(?:ion)?|Client|Credentials?|pw_set|Session|A[Pp][Ii]|Auth\w{0,12}|Fernet|[bB]ind\w{0,2}|jwt\.\w\wcode"
    rb"|(?:FTP|SMTP|IMAP4?|POP3)(?:_TLS|_SSL)?)"
    rb"""(\((?:"[^"\n]*"|'[^'\n]*'|\([^()]{0,200}\)|[^()"']){0,400})"""
)
_UNNAMED_ARGUMENT = re.compile(rb"""[(,]\s*(?:key ?= ?)?b?(["'])([^\s"']+)\1(?=\s*(?:,|\Z))""")
_RETURNED = re.compile(rb"""\([^()\n]*\)[^\n]{0,40}[:{]\s*(?:"{3}[^"]*"{3}\s*)?return b?["']([^\s"']+)["']""")
# An entry of Kubernetes's `env`, or of its like in JSON, may have its two keys in either order.
_VALUE_BEFORE_ITS_NAME = re.compile(
    rb"""(?:- |\{)\s*"?[vV]alue"?: *["']?([^\s"']{12,2000}?)["']?,?\s+"?(?:[nN]ame|[kK]ey)"?: *["']?([\w.-]{3,60})"""
)
_HEADING = re.compile(rb'[\w" -]+([,;\t])[\w" ,;\t-]+\r?')
_ENTRY = re.compile(
    rb"""(?m)(?:(?<![\w.-])([\w.-]{1,60})["']? *[:=]|^ *- ) *("[^\s"]+"|'[^\s']+'|[^\s"']+(?=[ \r]*$| +#))"""
)


def arguments_of_clients(text: bytes) -> Iterator[bytes]:
    """Each string that is given by its position, or as `key`, to a call such as `connect(...)` or `Client(...)`."""
    for arguments in _CALL_OF_A_CLIENT.findall(text):
        yield from (value for _, value in _UNNAMED_ARGUMENT.findall(arguments))


def table_entries(text: bytes) -> Iterator[Tuple[str, bytes]]:
    """The names and values in each table of secrets."""
    for pattern in _TABLES:
        for table in pattern.finditer(text):
            for name, value in _ENTRY.findall(table.group("entries")):
                yield name.decode(), value.strip(b"\"'")


def cells(text: bytes) -> Iterator[Tuple[str, bytes]]:
    """Each value of a CSV or TSV file, with its column's name."""
    heading, _, rows = text.partition(b"\n")
    found = _HEADING.fullmatch(heading)
    if found:
        separator = found.group(1)
        names = [name.strip(b' "\r').replace(b" ", b"_").decode() for name in heading.split(separator)]
        for row in rows.splitlines():
            yield from zip(names, (value.strip(b' "') for value in row.split(separator)))


def named_values(text: bytes) -> Iterator[Tuple[str, bytes]]:
    """Each name that has a word such as `token` in it, with each value that it may be given."""
    text, end = _CDATA.sub(rb"\1", text.replace(b"\r\n", b"\n")), 0
    for value, name in _VALUE_BEFORE_ITS_NAME.findall(text):
        yield name.decode(), value
    for hint in _HINT.finditer(text.lower()):
        if hint.start() < end:
            continue
        before = _NAME_SO_FAR.findall(text[max(0, hint.start() - 60) : hint.start()])[0]
        name = before + _REST_OF_A_NAME.findall(text[hint.start() : hint.start() + 60])[0]
        end = hint.start() - len(before) + len(name)
        for value in _values(_COMMENTS_IN_A_STATEMENT.sub(b"", text[end : end + _LONGEST_STATEMENT])):
            yield name.decode(), value


def _values(rest: bytes) -> Iterator[bytes]:
    """The values in the text that follows a name."""
    bare = _BARE.match(rest) or _ON_ITS_OWN_LINE.match(rest) or _RETURNED.match(rest)
    if bare:
        yield bare.group(1)
    annotation = _TYPE.match(rest)
    if annotation:
        rest = rest[annotation.end() :]
    elif _ONLY_USED.match(rest):
        return
    elif rest[:1] in b"\"'`":  # which closes the name
        rest = rest[1:]
    # In a list of words, "password" is followed by many strings that have nothing to do with it.
    is_own_value = not rest.startswith(b",")
    strings_left = 2 if is_own_value else 1
    is_minified = len(re.findall(rb"[,;(]", rest.partition(b"\n")[0])) > _MOST_CLAUSES_IN_A_LINE
    statement = _STATEMENT.match(rest)
    for part in _PART.finditer(statement.group() if statement else b""):
        if is_minified and part.start() > _CLOSE:
            return
        value = part.group("quoted") or part.group("in_xml")
        if part.group("name"):
            is_own_value = bool(re.fullmatch(_NEUTRAL, part.group("name").lower()))
            strings_left = 1 if is_own_value else 0
        elif part.group() == b"or" and is_own_value:  # as in `getenv("A") or getenv("B") or "..."`
            strings_left = 2
        elif value and strings_left:
            strings_left -= 1
            yield value
