"""How a value looks: blank, made up, or as if from a generator."""

import base64
import re
from typing import Tuple

# Where a value is to go, or where it is kept.
_TEMPLATE = re.compile(
    rb"^[$%<{\[(`@~]|^\.{0,2}/[\w.-]+(/|$)|\$[{(]|\{\{|\{\w*\}|%\(|\.\.\.|\*\*\*|^\w+://|^arn:|^([a-z-]{2,}/){2}"
    rb"|^projects/[\w-]+/secrets/"
)
_ENCRYPTED = re.compile(
    rb"ENC[\[(]|encrypted:|vault:|Ag[A-D][\w+/]{500}"  # by SOPS, Jasypt, dotenvx, Vault or Sealed Secrets
    rb"|\$?(argon2|(?i:sha)\d|[bs]crypt|pbkdf2|apr1)[\w-]*[:$]|\$\w{1,2}\$"  # a hash, or a key's fingerprint
)
_PUBLIC_KEY = re.compile(
    rb"AAAA(B3NzaC1|C3NzaC1|E2VjZHNh)"  # SSH's
    rb"|MI[GI][\w+/]{1,3}(MA0GCSqG|ANBgkqhkiG)|MFkwEwYH|MHYwEAYH|MCowBQYD"  # a PEM body, of each usual kind
    rb"|LS0tLS1CRUdJTiBQVUJMSUMg|age1[a-z\d]{58}|pk_(live|test)_"  # a PEM in Base64, age's and Stripe's
    rb"|RW[Q-T][\w+/]{53}$"  # minisign's
)
_SETTING = re.compile(rb"(?i)[\d.]{0,7}|true|false|yes|no|on|off|none|null|unset|auto|x-oauth-basic|\W*")
_MADE_UP = re.compile(
    rb"(?i)example|dummy|placeholder|change.?(me|it)|redacted|not.?a.?(real|key|token)|xxxxx|123456|abcdef|000000"
    rb"|(^|[\W_])(your|fake|test|testing|sample|foo|bar|my.?(password|token|secret))($|[\W_])"
    rb"|^(password|passwd|pass|pwd|secret|token)$"
    rb"|^mF_9\.B5f"  # the token of RFC 6750, which many comments quote
)
_WORD = re.compile(rb"[A-Z]?[a-z]{3,}|[A-Z]{4,}|(?<![^_./:-])(?:[A-Z]+|[A-Z]?[a-z]+)\d*(?![^_./:-])")
_CAMEL_CASE = re.compile(rb"[a-z]*([-_]?[A-Z][a-z]{2,})+")


def is_blank(value: bytes) -> bool:
    """Whether the value is empty, a switch or a public key, or stands for a secret that is kept elsewhere."""
    if _ENCRYPTED.match(value) or _PUBLIC_KEY.match(value):
        return True
    return bool(_SETTING.fullmatch(value) or (_TEMPLATE.search(value) and not _is_generated(value)))


def is_made_up(value: bytes) -> bool:
    """Whether it has the words of an example, as it stands or in Base64."""
    is_base64 = len(value) % 4 == 0 and re.fullmatch(rb"[A-Za-z0-9+/]+={0,2}", value)
    decoded = base64.b64decode(value) if is_base64 else b""
    return bool(_MADE_UP.search(value) or (re.fullmatch(rb"[ a-z_-]+", decoded) and _MADE_UP.search(decoded)))


def _is_generated(value: bytes) -> bool:
    """Whether it is random, although it begins as a path or a variable does."""
    if re.fullmatch(rb"[$%@~][^\s{}()/]{11,}", value):
        return has_no_words(value) and bool(re.search(rb"\d", value))
    return bool(re.fullmatch(rb"[A-Za-z0-9+/]{40,}=*", value)) and is_random(value)


def is_random(value: bytes) -> bool:
    """Whether the body of a token came from a generator, and not from somebody who wrote an example."""
    if _CAMEL_CASE.fullmatch(value):
        return False
    capitals, small = _count_cases(value)
    # Words have few capitals. A hash in hexadecimal has just one of the cases.
    is_mixed = min(capitals, small) >= max(1, (capitals + small) // 6)
    return is_mixed and len(set(value)) >= 12 and not is_made_up(value)


def is_hard_to_guess(value: bytes) -> bool:
    """Whether it is neither a few words nor a name, such as prod/db-password-2."""
    if len(value) < 8 or is_made_up(value) or re.search(rb"\s", value):
        return False
    if len(value) >= 20 and is_random(value):
        return True
    capitals, small = _count_cases(value)
    is_evenly_mixed = 3 * min(capitals, small) >= capitals + small and len(re.findall(rb"[a-z][A-Z]", value)) >= 2
    if len(value) >= 12 and (has_no_words(value) or (value.isalnum() and is_evenly_mixed)):
        return True
    turns = _count_turns(value)
    return turns >= 3 or (turns >= 2 and value not in (value.lower(), value.upper()))


def has_no_words(value: bytes) -> bool:
    """Whether it is a jumble of both cases, or of one case and digits. By chance, a quarter of it reads as words."""
    if re.fullmatch(rb"[a-z\d]+|[A-Z\d]+", value):
        is_hexadecimal = re.fullmatch(rb"(?i)[a-f\d]+", value)  # which is more often an id
        return _count_turns(value) >= max(4, len(value) // 5) and not is_hexadecimal
    in_words = sum(map(len, _WORD.findall(value)))
    # Names with acronyms, such as AWSAccessKeyId, have few words too, but no digit or symbol.
    most = 0.75 if re.search(rb"[^A-Za-z_./:\[\]-]", value) else 0.45
    has_few_words = in_words < most * len(re.findall(rb"[A-Za-z0-9]", value))
    return min(_count_cases(value)) >= 2 and (has_few_words or (value.isalnum() and _is_unlike_english(value)))


def _is_unlike_english(value: bytes) -> bool:
    """Random letters have more capitals and rare letters than names have, and fewer vowels."""
    rare, vowels = (len(re.findall(letters, value.lower())) for letters in (rb"[bfghjkqvwxyz]", rb"[aeiou]"))
    return min(_count_cases(value)) + rare - vowels > 0.4 * len(value)


def _count_turns(value: bytes) -> int:
    """How often letters turn into digits, or back. A word with a number on its end has one turn."""
    return len(re.findall(rb"(?=[A-Za-z]\d|\d[A-Za-z])", value))


def _count_cases(value: bytes) -> Tuple[int, int]:
    """How many capitals it has, and how many small letters."""
    return len(re.findall(rb"[A-Z]", value)), len(re.findall(rb"[a-z]", value))
