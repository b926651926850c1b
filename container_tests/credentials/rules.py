"""What a credential looks like, in a text and in a file. Nothing that leaves this module holds a credential's value."""

import re
from typing import Iterable, Iterator, List, NamedTuple, Pattern, Tuple

from .keys import private_keys
from .statements import arguments_of_clients, cells, named_values, table_entries
from .values import has_no_words, is_blank, is_hard_to_guess, is_made_up, is_random

PRIVATE_KEY = "a private key"
PASSWORD_IN_AN_ADDRESS = "an address with a password"


class Match(NamedTuple):
    """Something that may be a credential."""

    kind: str  # as in "a GitHub token"
    doubt: str = ""  # why it is not plainly one
    has_a_known_shape: bool = False  # so it needs no name or place to tell what it is


# Each service's own prefix comes first, as Python finds a pattern far sooner if that begins with fixed text.
_TOKENS = [
    (kind, re.compile(pattern))
    for kind, pattern in [
        ("a GitHub token", rb"gh[pousr]_([A-Za-z0-9]{36,251})"),
        ("a GitHub token", rb"github_pat_([A-Za-z0-9]{22}_[A-Za-z0-9]{59})"),
        ("a GitLab token", rb"gl(?:pat|dt|rt|ptt)-([\w-]{20,300})"),
        ("a Hugging Face token", rb"hf_([A-Za-z0-9]{34})"),
        ("a PyPI token", rb"pypi-AgE(?:IcHlwaS5vcmc|NdGVzdC5weXBpLm9yZw)([\w-]{50,1000})"),
        ("an npm token", rb"npm_([A-Za-z0-9]{36})"),
        ("a Docker Hub token", rb"dckr_[po]at_([\w-]{27,32})"),
        ("an NVIDIA key", rb"nvapi-([\w-]{60,70})"),
        ("an OpenAI key", rb"sk-([\w-]{20,200}T3BlbkFJ[\w-]{20,200})"),
        ("an Anthropic key", rb"sk-ant-[a-z]{3,5}\d\d-([\w-]{80,120})"),
        ("a Groq key", rb"gsk_([A-Za-z0-9]{52})"),
        ("a Replicate token", rb"r8_([A-Za-z0-9]{37})"),
        ("a Vault token", rb"hvs\.([\w-]{90,200})"),
        ("a Stripe key", rb"sk_live_([A-Za-z0-9]{24,247})"),
        ("a SendGrid key", rb"SG\.[\w-]{22}\.([\w-]{43})"),
        ("a Discord webhook", rb"discord(?:app)?\.com/api/webhooks/\d{17,20}/([\w-]{60,68})"),
        ("a Telegram token", rb"api\.telegram\.org/bot\d{8,10}:([\w-]{35})"),
        ("a Slack token", rb"xox[bp]-(?:\d{10,13}-){2,3}([A-Za-z0-9]{24,34})"),
        ("a Slack webhook", rb"hooks\.slack\.com/services/T\w{8,12}/B\w{8,12}/([A-Za-z0-9]{24})"),
        ("an Azure storage key", rb"AccountKey=(?!Eby8vdM02xNO)([A-Za-z0-9+/]{86}==)"),  # but not the emulator's
        ("an Azure storage signature", rb"sig=(?<=[?&]sig=)((?:[A-Za-z0-9+/]|%2[BbFf]){43})(?:=|%3[Dd])"),
    ]
]
# An access key's id is no secret by itself: every presigned address has one.
_AWS_KEY_ID = re.compile(rb"A[KS]IA[A-Z2-7]{16}(?![A-Za-z0-9])")
_AWS_SECRET = re.compile(rb"(?<![A-Za-z0-9+/%])(?<!Signature=)([A-Za-z0-9+/]{40})(?![A-Za-z0-9+/=%])")
_NAMED_AWS_SECRET = re.compile(rb"secret_?access_?key\W{1,8}([a-z0-9+/]{40})(?![a-z0-9+/=])")
_AROUND_A_KEY_ID = 200
_ADDRESS_WITH_LOGIN = re.compile(rb"://[^\s/:@\"'<>]{0,200}:([^\s/@\"'<>]{1,2000})@([\w.-]+)")
_OWN_HOST = re.compile(rb"(?i)localhost|127\.[\d.]+")
_NOBODYS_HOST = re.compile(rb"(?i)(.*\.)?(example(\.\w+)?|test|invalid)")

_SECRET_NAME = re.compile(
    r"(?i)(^|[_.-])(token|secret|passwd|passphrase|pass|pat|priv)$"
    r"|(^|[_.-])(api|access|secret|priv|private|account|auth)[_-]?keys?$"
    r"|(password|(require|db)pass|masterauth|(api|auth)token|bindpw|_pwd?|\bpwd|\bpsk)$"
    r"|(?-i:[a-z](Token|Secret|Pass|ApiKey|AccessKey))$"
)
# Many keys are no secret, nor is all that is named after one. So these count only with a generated value.
_KEY_NAME = re.compile(r"(?i)[a-z0-9][_.-](key|auth)$|(^|[_.-])(secret|password|token|api_?key)[_.-]")
_NO_SECRET = re.compile(
    r"(?i)(gpg|pgp|pub|public|publishable|cache|hash|apt|repo|site|kms|next|page|sync)[_.-]?(key|token)$"
    r"|(continuation|resum(e|ption)|cursor|pagination|paging)[_.-]?(key|token)$"
    r"|(verif(y|ying|ication)|(gpg|pgp|apt|repo|release|package).*signing)[_.-]?key$"
    r"|(^|[_.-])(image|video|frame|sample|example|record|row|item|doc|document|object|\w*sheet)[_.-]?key$"  # ids
    r"|(^|[_.-])(experiment|run|checkpoint|dataset|job|task|partition|sort|foreign|routing|shard)[_.-]?key$"
    r"|(^|[_.-])(dedup\w*|event|message|group|lookup|unique|entity|correlation|trace|lock|etag)[_.-]?key$"
    r"|[cx]srf|idempotency|request[_.-]?token|^checksum|(^|[_.-])hashed[_.-]"
    r"|[_.-](u?u?ids?|name|hash|sha\d*|md5|digest|checksum|fingerprint|arn|version|salt|prefix|path|file|dir|url|ref)$"
)
# What a program logs in with: `login("...")`, `auth=("me", "...")`, `setPassword("...")`.
_LOGIN_NAME = re.compile(r"(?i)(^|[ _.-]|basic|digest)(auth|authorization|login|credentials?)$")
_SETTINGS = re.compile(r"(\.(ya?ml|toml|json|ini|conf|cnf|xml|properties|tfvars|env)|cfg|rc|/credentials|/config)$")
_CODE = re.compile(r"(\.(py|ipynb|[jt]s|go|R|sh)|Makefile|Dockerfile)$")
_SMALL_FILE_BYTES = 2**14  # may be settings or code under any name, whereas a large file is likely to be data
# In code, what has no quotes is an expression.
_BARE_SETTING = re.compile(rb"""(?m)^[ \t-]*([\w.-]{3,60})[ \t]*[=:][ \t]*([^\s"'\\]{12,2000})[ \t\r]*(?: #.*)?$""")
_PUBLIC = re.compile(rb"phc_\w+|0x[0-9a-fA-F]{40}")  # PostHog's key, or Ethereum's address
_ONE_WORD = re.compile(rb"[^\s\"'\\<]{12,}")
_KEY = re.compile(rb"[\w+/=-]{20,300}")
_LISTS_SECRETS = re.compile(r"(?i)(^|[_.-])(secrets|creds|userlist)$")
# A line that names its value is left to the rules for settings.
_LAST_WORD = re.compile(rb"""(?m)^(?![#;])(?:[^\n=]{0,200}[ \t,:])?(?<!: )"?([^\s:,"]{12,})"?[ \t*\r]*$""")
_LINE_OF_ENCODED_DATA = re.compile(rb"(?m)^[A-Za-z0-9+/=]{60,}\r?\n[A-Za-z0-9+/=]")  # as of a certificate
_LOGINS = [
    re.compile(rb"""(?i); ?(?:PWD|Password)=\{?([^\s;{}"']+)"""),  # ODBC's, which braces may quote
    re.compile(rb"""B(?:earer|asic)(?: |%20)([\w+/=-]{20,300})(?![\w+/=(-])"""),
    re.compile(rb""" -(?:a|u|-[a-z-]*(?:auth|account|login|user|cred)\w*)[ =]+["']?[\w.@-]+:([^\s"':]+)"""),
    re.compile(rb"""admin(?::|["']: ?["'])([^\s"':@]+)["'\s]"""),
    re.compile(rb"(?<![\w.~-])([\w.~-]{3,5}\dQ~[\w.~-]{31,34})(?![\w.~-])"),  # an Azure client secret
    re.compile(rb"(?:user|USER) \S+ (?:\S+ ){0,20}?[\"']?>([^\s\"']+)"),  # Redis's list of users
    re.compile(rb"/IncomingWebhook/([0-9a-f]{32})"),  # Microsoft Teams's
    re.compile(rb"""x-honeycomb-team["']?[=:] ?["']?(\w+)"""),
    # An address with no scheme, as Oracle's, Go's for MySQL, and a proxy's are.
    re.compile(rb"""[:/](?<=\w.)([^\s/:@"']{12,100})@(?!sha256)(?:tcp\(|[\w./-]+:\d{2,5}\b)"""),
]
# What a client is given besides its secret: a UUID, a document of Google's, an address, a path or an AWS key's id.
_AN_ID = re.compile(rb"[\w-]{0,12}[0-9a-f-]{32,36}|1[\w-]{32,43}|.*(://|\.[a-z]{2,}\b|[=/].*[=/]).*|A[KS]IA\w{16}")
# Any table has a `key`, so under that bare name a hash, a short id or a word does not count.
_LIKE_AN_API_KEY = re.compile(rb"(?=.*\d[A-Za-z])(?=.*[a-z])(?=.*[A-Z])[\w-]{24,64}")
_CHECKSUM_OF_A_PATH = re.compile(rb"""(?<![\w./-])([\w.-]*/[\w./-]+)["']? ?[:=] ?["']?([0-9a-f]{32,128})\b""")
# Datasets such as nuScenes call the id of each record a token.
_RECORD_ID = re.compile(r"(?i)(?!.*(api|access|auth|secret|private|bot)).*token [0-9a-f-]{32,36}")
# With a vendor's prefix or checksum. Under any name but a secret's, it is an id.
_UUID_OR_HEX = re.compile(rb"[\w-]{0,12}([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32,128})[\w-]{0,12}")
# Sentry's addresses end in a project's number, and their key is public. Azure's begin with a container's name.
_TOKEN_IN_AN_ADDRESS = re.compile(
    rb"://(?<!abfss://|wasbs://)(?<!abfs://|wasb://)(?<!ssh://)"
    rb"([\w-]{20,300})(?::|:x-oauth-basic)?@(?![\w.:-]+/\d+(?![\w/.-]))|/t/(\w\w-[0-9a-f-]{36})/"
)
_VALUE = rb"""("[^"\n]*"|'[^'\n]*'|[^\s"';&|]*)"""
_ASSIGNMENT = re.compile(rb"(?<![\w.-])([\w.-]{1,100})=" + _VALUE)
_SHELL_DEFAULT = re.compile(rb"""\$\{(\w+):?[-=]["']?([\w+/=-]+)""")
_FROM_INPUT = (
    rb"(?:--pass\w*-(?:stdin|fd)|--with-token|-pass\w* +stdin|\bsudo +(?:-\w+ +)*-\w*S"
    rb"|\b(?:su|kinit|\w*(?<!ch)passwd)(?= |$)|\bkeyring\b[^\n;&|]{0,200} set\b)"
)
_PASSWORD_IN_A_COMMAND = [
    re.compile(rb"--(?:http-|ftp-|proxy-)?(?:password|passphrase|token|api-key) +" + _VALUE),
    re.compile(rb"\b(?:login|sshpass|twine|mongo(?:sh|dump|restore))\b[^\n;&|]{0,200}? -p +" + _VALUE),
    re.compile(rb"""\b(?:smbclient|lftp)\b[^\n;&|]{0,200}? -[uU] +["']?[^\s%,]+[%,]([^\s"']+)"""),
    re.compile(rb"\b(?:zip|unzip|sqlcmd|bcp|mosquitto_[ps]ub)\b[^\n;&|]{0,200}? -P +" + _VALUE),
    re.compile(rb"""\bcurl\b[^\n;&|]{0,500}? (?:-u|--user)[ =]*["']?[^\s:"']*:([^\s"']+)"""),
    re.compile(
        rb"""(?i)(?:authorization: *(?:bearer|basic|token)|private-token:|x-api-key:|x-jfrog-art-api:) *([^\s"']+)"""
    ),
    re.compile(rb"\b(?:mysql\w*|mariadb|7za?|unrar)\b[^\n;&|]{0,200}? -p" + _VALUE),
    re.compile(rb"""\bopenssl\b[^\n;&|]{0,200}? -(?:[kK] +|pass\w* +["']?pass:)""" + _VALUE),
    re.compile(rb"""(?i)\bidentified +(?:with +\w+ +)?by +["']([^\s"']+)"""),
    re.compile(rb"\bldap[a-z]+\b[^\n;&|]{0,200}? -w +" + _VALUE),
    re.compile(rb"\bredis-cli\b[^\n;&|]{0,200}? -a +" + _VALUE),
    re.compile(rb"\bhtpasswd +-\w*b\w*(?: +-\w+)*(?: +\S+){2} +" + _VALUE),
    re.compile(rb"\bmc +alias +set(?: +\S+){3} +" + _VALUE),
    re.compile(rb"\b(?:wandb|comet|neptune) +login +(?:--\w+ +)*" + _VALUE),
    re.compile(rb"\bkaggle +config +set +(?:-n|--name) +key +(?:-v|--value) +" + _VALUE),
    re.compile(rb"\bpoetry +config +(?:--local +)?(?:http-basic\.\S+ +\S+|pypi-token\.\S+) +" + _VALUE),
    re.compile(rb"""\b(?:echo(?: +-n)?|printf(?: +["']?%s["']?)?) +""" + _VALUE + rb" *\|[^\n;&|]*" + _FROM_INPUT),
    re.compile(_FROM_INPUT + rb"[^\n;&|<]{0,200}<<< *" + _VALUE),
    re.compile(rb"""\becho +["']?\w+:([^\s"']+)["']? *\| *(?:sudo +)?chpasswd"""),
    re.compile(rb"\bmachine +\S+\s+login +\S+\s+password +([^\s\"'\\]+)"),
]
_SHELL_FILE = re.compile(
    r"(^|/)(\.env(\.[^/]*|rc)?|[^/]*\.(env|sh|bash)|\.?(bashrc|zshrc|profile)|bash\.bashrc|\.bash_profile"
    r"|\.\w+_history|environment|Dockerfile[^/]*|crontab|cron[.\w]*/[^/.]+)$"
)


def _setting(names: str) -> Pattern[bytes]:
    """Finds the value of a setting with one of these names, in INI, TOML, YAML or JSON."""
    return re.compile(rb"""(?im)(?:^[ \t]*|["':])(?:%s)["']?[ \t]*[=:][ \t]*["']?([^\s"']+)""" % names.encode())


# The files in which tools keep a login. Whatever is in the password's place there is one.
_STORES = [
    (kind, re.compile(rf"(^|/)({path})$"), value)
    for kind, path, value in [
        ("an AWS secret key", r"\.aws/.*|\.boto|\.s3cfg", _setting("(?:aws_)?secret_?(?:access_?)?key")),
        ("a password", r"[._]?netrc|apt/auth\.conf(\.d/.*)?", re.compile(rb"(?m)^[^#\n]*?\bpassword\s+(\S+)")),
        ("a password", r"\.pypirc|pypoetry/auth\.toml|uv/credentials/.*\.toml", _setting("password")),
        ("a password", r"keyring_pass\.cfg", re.compile(rb"(?m)^\t(\S+)")),  # keyrings.alt's, in Base64
        ("a password", r"\.curlrc", re.compile(rb"""(?m)^-{0,2}(?:proxy-)?user[ =]+"?[^\s:]*:([^\s"]+)""")),
        ("a storage key", r"\.?rclone\.conf", _setting("key|pass|secret_access_key|client_secret")),
        ("a storage key", r"\.?passwd-s3fs", re.compile(rb"(?m)^[^#\n]*:(\S+)")),
        ("a password", r"\.?pgpass(\.conf)?", re.compile(rb"(?m)^(?:[^#:\n]*:){4}(\S+)")),
        ("a registry's login", r"\.docker/config\.json|\.dockercfg|containers/auth\.json",
            _setting("auth|identitytoken")),
        ("an npm login", r"\.?npmrc", _setting("_authToken|_auth|_password")),
        ("a Git login", r"\.git/(.*/)?config|\.?gitconfig",
            re.compile(rb"(?i)extraheader *= *authorization: *\w+ +(\S+)")),
        ("a GitHub token", r"gh/hosts\.yml", _setting("oauth_token")),
        ("a Hugging Face token", r"\.?huggingface/token", re.compile(rb"(\S+)")),
        ("a Vault token", r"\.vault-token", re.compile(rb"(\S+)")),
        ("an Erlang cookie", r"\.erlang\.cookie", re.compile(rb"(\S+)")),
        ("a Kaggle key", r"kaggle\.json", _setting("key")),
        ("a Kubernetes login", r"\.kube/config|[^/]*kubeconfig", _setting("token|password|client-key-data")),
        ("a Google Cloud login", r"application_default_credentials\.json|adc\.json", _setting("refresh_token")),
        ("an Azure login", r"msal_token_cache\.json", _setting("secret")),
    ]
]  # fmt: skip
# Likewise for the files that list addresses to download from.
_LISTS_ADDRESSES = re.compile(
    r"(^|/)(\.git-credentials|git/credentials|\.git/(.*/)?config|\.?gitconfig|pip\.conf|uv\.toml|\.?condarc|\.?npmrc"
    r"|requirements[^/]*\.txt|apt/.*|yum\.repos\.d/.*)$"
)

# A regular expression, a format, another name, a molecule in SMILES, or what Django marks as only for development.
_NO_PASSWORD = re.compile(rb"\[\^?\w-\w|\(\?|\{.*\}|(?i:password|token|api_?key)|^[CNOSFHcnos\d()=#@\[\]]+$|insecure")
_UNNAMED = "login"  # stands for the name of a value that is known by its place
_IS_MADE_UP = "its value looks made up"
_IS_SIMPLE = "its value is simple enough to be a default"


def in_file(path: str, text: bytes, is_the_users: bool) -> List[Match]:
    """What a file holds, besides private keys. Packages and examples have many keys that open nothing."""
    matches = [*_tokens(text), *_addresses(text, is_any_password_one=bool(_LISTS_ADDRESSES.search(path)))]
    for kind, name, setting in _STORES:
        if name.search(path):
            for value in setting.findall(text):
                matches += _password(kind, value)
    if (is_the_users or _LISTS_ADDRESSES.search(path)) and not _has_plain(matches):
        matches += _tokens_in_addresses(text)
    may_name_secrets = len(text) <= _SMALL_FILE_BYTES or _SETTINGS.search(path) or _CODE.search(path)
    if is_the_users and may_name_secrets and not _has_plain(matches):
        # A notebook holds its code in JSON's strings.
        matches += _settings(text.replace(b'\\"', b'"'), is_code=not _SETTINGS.search(path))
    if is_the_users and not _has_plain(matches):
        matches += _named_by_the_file(path, text)
    is_shell = _SHELL_FILE.search(path) or (is_the_users and re.match(rb"#!.{0,30}sh\b", text))
    if is_shell and not _has_plain(matches):
        matches += [match for match in _commands(text) if not match.doubt]
    return _distinct(matches)


def in_command(command: str) -> List[Match]:
    """What a build step or a command line holds."""
    text = _encoded(command)
    matches = [*_tokens(text), *_addresses(text, is_any_password_one=True)]
    if private_keys(text):
        matches.append(Match(PRIVATE_KEY))
    if not _has_plain(matches):
        matches += _commands(text)
    if not _has_plain(matches):
        matches += _settings(text, is_code=True)
    return _distinct(matches)


def in_variable(name: str, value: str) -> List[Match]:
    """What a variable or a label holds."""
    matches = in_command(value)
    if _SECRET_NAME.search(name) and not _has_plain(matches):
        matches += _named_secret("a secret", _encoded(value))
    elif _is_a_generated_secret(name, _encoded(value)) and not _has_plain(matches):
        matches.append(Match("a secret"))
    return _distinct(matches)


def printable(name: str) -> str:
    """A path or a name, on one line, and without any token that is part of it."""
    text = _encoded(name)
    for pattern in (*(pattern for _, pattern in _TOKENS), _AWS_KEY_ID, _ADDRESS_WITH_LOGIN):
        text = pattern.sub(b"***", text)
    return "".join(letter if letter.isprintable() else "?" for letter in text.decode("utf-8", "replace"))


def _tokens(text: bytes) -> Iterator[Match]:
    for kind, pattern in _TOKENS:
        for found in pattern.finditer(text):
            if _stands_alone(found.start(), found.end(), text) and is_random(found.group(1)):
                yield Match(kind, has_a_known_shape=True)
    candidates = [text[slice(*found.span(1))] for found in _NAMED_AWS_SECRET.finditer(text.lower())]
    for found in _AWS_KEY_ID.finditer(text):
        if _stands_alone(found.start(), found.end(), text) and not is_made_up(found.group()):
            around = text[max(0, found.start() - _AROUND_A_KEY_ID) : found.end() + _AROUND_A_KEY_ID]
            candidates += _AWS_SECRET.findall(around)
    if any(map(is_random, candidates)):
        yield Match("an AWS secret key", has_a_known_shape=True)


def _stands_alone(start: int, end: int, text: bytes) -> bool:
    """Whether this part of the text is a word, and not a stretch of some longer data."""
    before = text[max(0, start - 2) : start]
    return (before == b"\\n" or not before[-1:].isalnum()) and not text[end : end + 1].isalnum()


def _addresses(text: bytes, is_any_password_one: bool) -> Iterator[Match]:
    kind = PASSWORD_IN_AN_ADDRESS
    for password, host in _ADDRESS_WITH_LOGIN.findall(text):
        if _NOBODYS_HOST.fullmatch(host):
            continue
        if _OWN_HOST.fullmatch(host):  # often a default, but a tunnel or a sidecar is reached so too
            if _is_a_generated_password("password", password) and len(password) >= 12:
                yield Match(kind)
        elif is_any_password_one:
            # A bare name, as in postgres://app:app@db, is another container's.
            yield from _password(kind, password) if b"." in host else _named_secret(kind, password)
        elif not is_blank(password) and is_hard_to_guess(password):
            yield Match(kind)


def _tokens_in_addresses(text: bytes) -> Iterator[Match]:
    for groups in _TOKEN_IN_AN_ADDRESS.findall(text):
        if is_hard_to_guess(b"".join(groups)):
            yield Match("an address with a token")


def _commands(text: bytes) -> Iterator[Match]:
    text = text.replace(b"\\n", b"\n")  # as printf does
    text = re.sub(rb"\\\r?\n[ \t]*", b"", text)  # a line that is continued
    yield from _tokens_in_addresses(text)
    for name, value in _ASSIGNMENT.findall(text):
        if _SECRET_NAME.search(name.decode()):
            yield from _named_secret(f"a value for {printable(name.decode())}", value.strip(b"\"'"))
        elif _is_a_generated_secret(name.decode(), value.strip(b"\"'")):
            yield Match(f"a value for {printable(name.decode())}")
    yield from _generated((name.decode(), value) for name, value in _SHELL_DEFAULT.findall(text))
    for pattern in _PASSWORD_IN_A_COMMAND:
        for value in pattern.findall(text):
            yield from _named_secret("a password in a command", value.strip(b"\"'"))


def _settings(text: bytes, is_code: bool) -> Iterator[Match]:
    """The secrets that a program or a file of settings gives by name."""
    pairs = list(named_values(text))
    if not is_code:
        pairs += [(name.decode(), value) for name, value in _BARE_SETTING.findall(text)]
    pairs += [(_UNNAMED, value) for name, value in table_entries(text) if not _NO_SECRET.search(f"_{name}")]
    pairs += [(name, value) for name, value in cells(text) if _SECRET_NAME.search(name)]
    if is_code:
        pairs += [(_UNNAMED, value) for value in arguments_of_clients(text) if not _AN_ID.fullmatch(value)]
    for pattern in (*_LOGINS, *_PASSWORD_IN_A_COMMAND):  # code runs commands too
        pairs += [(_UNNAMED, value.strip(b"\"'")) for value in pattern.findall(text)]
    checksums = _checksums(text) if pairs else []
    return _generated((name, value) for name, value in pairs if value not in checksums)


def _checksums(text: bytes) -> List[bytes]:
    """Those of a list of files, one of which may be js/auth. A vault's names have slashes too, but no suffixes."""
    entries = _CHECKSUM_OF_A_PATH.findall(text)
    lists_files = any(re.search(rb"\.(?!key|pass|pwd?$)[a-z]{2,4}$", path) for path, _ in entries)
    return [checksum for _, checksum in entries] if lists_files else []


def _named_by_the_file(path: str, text: bytes) -> List[Match]:
    """A file such as wandb_key.txt holds nothing but a secret, and one such as sasl_passwd ends its lines in them."""
    stem = re.sub(r"\.(txt|csv)$", "", path.rpartition("/")[2])
    if re.fullmatch(rb"[\w+/=-]+\s*", text) and _is_a_generated_secret(stem, text.strip()):
        return [Match("a secret")]
    is_for_secrets = any(name.search(stem) for name in (_SECRET_NAME, _LOGIN_NAME, _LISTS_SECRETS))
    if not is_for_secrets or len(text) > _SMALL_FILE_BYTES or _LINE_OF_ENCODED_DATA.search(text):
        return []
    return list(_generated((_UNNAMED, word) for word in _LAST_WORD.findall(text)))


def _generated(pairs: Iterable[Tuple[str, bytes]]) -> Iterator[Match]:
    """The names whose value is a key, a token or a password from a generator."""
    found = set()
    for name, value in pairs:
        is_an_id = _RECORD_ID.fullmatch(f"{name} {value.decode('latin-1')}")
        if value in found or is_an_id or _PUBLIC.fullmatch(value) or not _ONE_WORD.fullmatch(value):
            continue
        role = "password" if _LOGIN_NAME.search(name) else name
        is_a_key = _KEY.fullmatch(value) and _is_a_generated_secret(role, value)
        if is_a_key or _is_a_generated_password(role, value):
            found.add(value)
            yield Match("a login" if name == _UNNAMED else f"a value for {printable(name)}")


def _is_a_generated_secret(name: str, value: bytes) -> bool:
    is_a_bare_key = name.lower() == "key" and _LIKE_AN_API_KEY.fullmatch(value) and not _AN_ID.fullmatch(value)
    if not (_SECRET_NAME.search(name) or _KEY_NAME.search(name) or is_a_bare_key) or _NO_SECRET.search(name):
        return False
    if len(value) < 20 or is_blank(value) or not is_hard_to_guess(value):
        return False
    if _SECRET_NAME.search(name) and _UUID_OR_HEX.fullmatch(value):
        return True
    is_hexadecimal = bool(re.fullmatch(rb"[a-z]{0,4}[0-9a-f]{32,128}", value))
    is_one_piece = len(re.findall(rb"[_/-]", value)) <= len(value) // 10
    return is_hexadecimal or (is_one_piece and is_random(value) and has_no_words(value))


def _is_a_generated_password(name: str, value: bytes) -> bool:
    """Unlike a key, a password may be short, and have any symbol."""
    if not _SECRET_NAME.search(name) or _NO_SECRET.search(name) or is_blank(value):
        return False
    if is_made_up(value) or _NO_PASSWORD.search(value):
        return False
    if name.lower().endswith("token") and len(value) < 20:  # a tokenizer's
        return False
    is_like_djangos = len(set(value)) >= 20 and len(re.findall(rb"[!@#$%^&*()]", value)) >= 2
    return has_no_words(value) or (is_like_djangos and is_hard_to_guess(value))


def _password(kind: str, value: bytes) -> Iterator[Match]:
    """Judges a value whose place says that it is a password."""
    if not is_blank(value):
        yield Match(kind, _IS_MADE_UP if is_made_up(value) else "")


def _named_secret(kind: str, value: bytes) -> Iterator[Match]:
    """Judges a value of which only its name suggests that it is a secret."""
    for match in _password(kind, value):
        yield match if match.doubt or is_hard_to_guess(value) else Match(kind, _IS_SIMPLE)


def _has_plain(matches: List[Match]) -> bool:
    return any(not match.doubt for match in matches)


def _distinct(matches: List[Match]) -> List[Match]:
    """One match of each kind, and no doubtful one beside one that is plain."""
    plain = [match for match in matches if not match.doubt]
    return list({match.kind: match for match in plain or matches}.values())


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "replace")
