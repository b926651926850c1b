"""Private keys, in each form in which they are kept as text. A mere heading, or a public key, is none."""

import base64
import binascii
import re
from typing import Iterator, List, NamedTuple

from .values import is_hard_to_guess

_PEM = re.compile(rb"-----BEGIN ((?:[A-Z]+ )?PRIVATE KEY(?: BLOCK)?)-----([^-]*(?:-[^-]+){0,8})-----END ")
_SHORTEST_PEM_BYTES = 48  # Ed25519's
_ENCODED_PEM = re.compile(rb"LS0tLS1CRUdJTi[A-Za-z0-9+/]{100,20000}={0,2}")  # as in Kubernetes' secrets
_PUTTY = re.compile(rb"PuTTY-User-Key-File-\d: \S+\s+Encryption: (\S+)[\s\S]{0,5000}?Private-Lines: \d+\s+(\S{40,})")
_IS_JWK = re.compile(rb"""kty\W{1,8}(?:RSA|EC|OKP|oct)\b""")
_SECRET_OF_A_JWK = re.compile(rb"""(?<![\w-])[dk]\\?["']?\s*[:=]\s*\\?["']?([\w-]{22,2000})""")
_ALWAYS_UNLOCKED = [
    re.compile(rb"<D>([A-Za-z0-9+/=]{40,2000})</D>"),  # .NET's
    re.compile(rb"AGE-SECRET-KEY-1([A-Z0-9]{58})"),
]


class PrivateKey(NamedTuple):
    """A key that was found."""

    data: bytes
    is_locked: bool = False  # it needs a passphrase


def private_keys(text: bytes) -> List[PrivateKey]:
    keys = list(_in_pem(text))
    for encoded in _ENCODED_PEM.findall(text):
        keys += _in_pem(_decoded(encoded))
    keys += [PrivateKey(data, is_locked=cipher != b"none") for cipher, data in _PUTTY.findall(text)]
    patterns = [*_ALWAYS_UNLOCKED, _SECRET_OF_A_JWK] if _IS_JWK.search(text) else _ALWAYS_UNLOCKED
    for pattern in patterns:
        keys += [PrivateKey(data) for data in pattern.findall(text) if is_hard_to_guess(data)]
    return keys


def authorized_keys(text: bytes) -> List[bytes]:
    """The last bytes of each public key in an `authorized_keys`. Its private key holds these too, in any PEM format."""
    blobs = [_decoded(blob) for blob in re.findall(rb"(?m)^[^#\n]*?(?:ssh|ecdsa)-[\w-]+ +(AAAA\S+)", text)]
    return [blob[-32:] for blob in blobs if len(blob) > 32]


def _in_pem(text: bytes) -> Iterator[PrivateKey]:
    for heading, body in _PEM.findall(text):
        lines = re.split(rb"(?:\\+[nr]|[\r\n])+", body)
        data = _decoded(b"".join(re.sub(rb"""[\s"',\\]""", b"", line) for line in lines if _is_key_data(line)))
        if len(data) >= _SHORTEST_PEM_BYTES:
            yield PrivateKey(data, is_locked=b"ENCRYPTED" in heading + body[:40] or b"bcrypt" in data[:60])


def _is_key_data(line: bytes) -> bool:
    """Whether a line between a key's heading and its end is not a header, nor the checksum that PGP adds."""
    return b":" not in line and not re.fullmatch(rb"\s*=\S{4}\s*", line)


def _decoded(data: bytes) -> bytes:
    try:
        return base64.b64decode(data, validate=True)
    except binascii.Error:
        return b""
