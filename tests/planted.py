"""Credentials that have the right shapes and open nothing. They are generated, so that this project holds none."""

import base64
import random
import string

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

ALPHANUMERIC = string.ascii_letters + string.digits


class Planter:
    """Makes random secrets, and remembers them, so that a test can look for them in what dlmatrix wrote."""

    def __init__(self, seed=0):
        self.secrets = []
        self._random = random.Random(seed)

    def text(self, length, letters=ALPHANUMERIC):
        self.secrets.append("".join(self._random.choices(letters, k=length)))
        return self.secrets[-1]

    def github_token(self):
        return f"ghp_{self.text(36)}"

    def hugging_face_token(self):
        return f"hf_{self.text(34, string.ascii_letters)}"

    def aws_keys(self):
        """An access key's id, and its secret."""
        return f"AKIA{self.text(16, string.ascii_uppercase + '234567')}", self.text(40, f"{ALPHANUMERIC}+/")

    def aws_file(self):
        return "[default]\naws_access_key_id = {}\naws_secret_access_key = {}\n".format(*self.aws_keys())

    def login(self):
        self.secrets.append(base64.b64encode(f"ci:{self.text(16)}".encode()).decode())
        return self.secrets[-1]

    def ssh_keys(self):
        """A private key, and its line for `authorized_keys`."""
        key = ed25519.Ed25519PrivateKey.from_private_bytes(self._random.randbytes(32))
        public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        return self._pem(key, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()), public.decode()

    def tls_key(self, passphrase=None):
        key = ec.derive_private_key(self._random.getrandbits(200), ec.SECP256R1())
        lock = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
        return self._pem(key, serialization.PrivateFormat.PKCS8, lock)

    def _pem(self, key, form, lock):
        pem = key.private_bytes(serialization.Encoding.PEM, form, lock).decode()
        self.secrets += pem.splitlines()[1:-2]
        return pem

    def shown_in(self, text):
        """The secrets that this text gives away."""
        return [secret for secret in self.secrets if secret in text]
