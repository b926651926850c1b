"""What the `credentials` check takes for a credential, and how it reads a saved image."""

import base64
import binascii
import gzip
import io
import json
import random
import string
import subprocess
import sysconfig
import tarfile
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from container_tests.credentials import rules
from container_tests.credentials.file_system import foreign_mounts, read_folder
from container_tests.credentials.findings import MOST_MIB, in_files, with_history
from container_tests.credentials.layers import Unreadable, read_layer, read_saved_image
from tests.planted import ALPHANUMERIC, Planter

HEX = "0123456789abcdef"
A_UUID = "3f2b8c1e-9a4d-4e7b-b5c6-0d1e2f3a4b5c"
SITE = "usr/local/lib/python3.11/site-packages"
AWS_EXAMPLE = "aws_access_key_id=AKIAIOSFODNN7EXAMPLE\naws_secret_access_key=wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY\n"
PUTTY = "PuTTY-User-Key-File-3: ssh-ed25519\nEncryption: {}\nPublic-Lines: 1\nAAAA\nPrivate-Lines: 1\n{}\n"
MAKES_A_KEY = "RUN openssl req -x509 -nodes -newkey rsa:2048 -keyout /etc/ssl/notebook.pem"


def tar_of(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(path)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def saved(*layers, steps=(), pack=bytes, **config):
    """An image as `docker save` prints it. The lab's tests read what the real engines print."""
    blobs = {f"{number}/layer.tar": pack(tar_of(files)) for number, files in enumerate(layers or [{}])}
    history = [{"created_by": step} for step in steps]
    configuration = {"config": config, "history": history, "rootfs": {"diff_ids": list(blobs)}}
    manifest = [{"Config": "config.json", "Layers": list(blobs)}]
    return tar_of({**blobs, "config.json": json.dumps(configuration), "manifest.json": json.dumps(manifest)})


def report_on(*layers, **settings):
    return read_saved_image(io.BytesIO(saved(*layers, **settings)))


# fmt: off
PLAIN_FILES = {
    "root/.aws/credentials": lambda plant: plant.aws_file(),
    "opt/sample/.aws/credentials": lambda plant: plant.aws_file(),
    "usr/share/app/.aws/credentials": lambda plant: plant.aws_file(),
    "home/test/accessKeys.csv": lambda plant: "Access key ID,Secret access key\n{},{}\n".format(*plant.aws_keys()),
    "root/.netrc": lambda plant: f"machine api.wandb.ai\n  login user\n  password {plant.text(40, '0123456789abcdef')}",
    "root/.git-credentials": lambda plant: f"https://ci:{plant.text(12)}@git.acme.io\n",
    "src/.git/config": lambda plant: f"[http]\n\textraheader = AUTHORIZATION: basic {plant.login()}\n",
    "etc/pip.conf": lambda plant: f"[global]\nindex-url = https://ci:{plant.text(12)}@packages.acme.io/simple\n",
    "root/.pypirc": lambda plant: f"[acme]\nusername = ci\npassword = {plant.text(12)}\n",
    "root/.npmrc": lambda plant: f"//packages.acme.io/:_authToken={plant.text(30)}\n",
    "root/.docker/config.json": lambda plant: json.dumps({"auths": {"acme.io": {"auth": plant.login()}}}),
    "root/.kube/config": lambda plant: f"users:\n- user:\n    token: {plant.text(60)}\n",
    "root/.kaggle/kaggle.json": lambda plant: json.dumps({"username": "a", "key": plant.text(32, "0123456789abcdef")}),
    "root/.cache/huggingface/token": lambda plant: plant.hugging_face_token(),
    "root/.ssh/id_ed25519": lambda plant: plant.ssh_keys()[0],
    "root/.bash_history": lambda plant: f"ls\ndocker login -u ci -p {plant.text(24)} acme.io\n",
    "app/service-account.json": lambda plant: json.dumps({"type": "service_account", "private_key": plant.tls_key()}),
    "app/.env": lambda plant: f"DEBUG=1\nWANDB_API_KEY={plant.text(40, '0123456789abcdef')}\n",
    "app/train.py": lambda plant: f"login(token='{plant.hugging_face_token()}')\n",
    "app/train.ipynb": lambda plant: json.dumps({"source": [f"!git clone https://{plant.github_token()}@acme.io/a\n"]}),
    "app/log.py": lambda plant: f"wandb.login(key='{plant.text(40, HEX)}')\n",
    "app/setup_env.py": lambda plant: f"os.environ['WANDB_API_KEY'] = '{plant.text(40, HEX)}'\n",
    "app/django.py": lambda plant: f"SECRET_KEY = '{plant.text(40)}(%$^*&'\n",
    "app/Makefile": lambda plant: f"WANDB_API_KEY ?= {plant.text(40, HEX)}\n",
    "app/headers.py": lambda plant: f'HEADERS = {{"Authorization": "Bearer {plant.text(40)}"}}\n',
    "app/bytes.py": lambda plant: f'SECRET_KEY = b"{plant.text(32)}"\n',
    "app/wrapped.py": lambda plant: f'API_KEY = (\n    "{plant.text(64)}"\n)\n',
    "app/conf.nt": lambda plant: f"db:\n  password:\n    > {plant.text(24)}\n",
    "app/block.yaml": lambda plant: f"db:\n  password: >-\n    {plant.text(32)}\n",
    "app/db.env": lambda plant: f'DB_CONN="host=db password={plant.text(32)} dbname=x"\n',
    "app/submit": lambda plant: f"#!/bin/bash\nexport WANDB_API_KEY={plant.text(40, HEX)}\n",
    "root/.my.cnf": lambda plant: f"[client]\npassword={plant.text(32)}\n",
    "app/Dockerfile": lambda plant: f"ENV WANDB_API_KEY {plant.text(40, HEX)}\n",
    "app/task.json": lambda plant: f'{{"name":"WANDB_API_KEY","value":"{plant.text(40, HEX)}"}}',
    "app/spark-defaults.conf": lambda plant: f"spark.hadoop.fs.s3a.secret.key {plant.text(40)}\n",
    "app/typed.py": lambda plant: f'class Settings:\n    api_key: str = "{plant.text(32)}"\n',
    "app/field.py": lambda plant: f'api_key: SecretStr | None = Field(default="{plant.text(32)}")\n',
    "app/default.py": lambda plant: f'os.environ.get("DB_PASSWORD", "{plant.text(32)}")\n',
    "app/fallback.py": lambda plant: f'os.getenv("DB_PASSWORD") or "{plant.text(32)}"\n',
    "app/run.sh": lambda plant: f"export WANDB_API_KEY=${{WANDB_API_KEY:-{plant.text(40, HEX)}}}\n",
    "app/options.py": lambda plant: f'add_argument("--api-key", type=str, default="{plant.text(40, HEX)}")\n',
    "app/index.js": lambda plant: f'const apiKey = process.env.API_KEY || "{plant.text(40, HEX)}"\n',
    "app/hydra.yaml": lambda plant: f"api_key: ${{oc.env:WANDB_API_KEY,{plant.text(40, HEX)}}}\n",
    "app/odbc.py": lambda plant: f'connect("SERVER=db;UID=ml;PWD={plant.text(24)};")\n',
    "app/.idea/workspace.xml": lambda plant: f'<env name="WANDB_API_KEY" value="{plant.text(40, HEX)}" />',
    "app/login.ipynb": lambda plant: json.dumps({"source": [f"!wandb login {plant.text(40, HEX)}\n"]}),
    "app/load.sh": lambda plant: f"mysql -uroot -p{plant.text(24)} < dump.sql\n",
    "root/.config/rclone/rclone.conf": lambda plant: f"[blob]\ntype = azureblob\nkey = {plant.text(86)}==\n",
    "root/.erlang.cookie": lambda plant: plant.text(24),
    "app/people.sh": lambda plant: f"ldapsearch -x -D cn=svc,dc=corp -w {plant.text(20)}\n",
    "root/.passwd-s3fs": lambda plant: f"minio:{plant.text(40)}\n",
    "app/store.sh": lambda plant: f"mc alias set store https://acme.io minio {plant.text(40)}\n",
    "app/push.sh": lambda plant: f"echo {plant.text(24)} | docker login -u ci --password-stdin acme.io\n",
    "app/gh.sh": lambda plant: f"gh auth login --with-token <<< '{plant.text(24)}'\n",
    "app/azure.py": lambda plant: f'CLIENT_SECRET = "{plant.text(3)}8Q~{plant.text(34)}"\n',
    "app/client.js": lambda plant: f'const options = {{clientSecret: "{plant.text(32)}"}}\n',
    "app/.streamlit/secrets.toml": lambda plant: f'password = "{plant.text(16)}"\n',
    "usr/share/mine/.env": lambda plant: f"DB_PASSWORD={plant.text(24)}\n",
    "usr/share/app/main.py": lambda plant: plant.github_token(),
    "usr/share/nginx/html/app.js": lambda plant: plant.github_token(),
    "root/.mlflow/credentials": lambda plant: f"[mlflow]\nmlflow_tracking_password = {plant.text(20)}\n",
    "app/notes.txt": lambda plant: f"for the run\nWANDB_API_KEY: {plant.text(40, HEX)}\n",
    "app/.env.production": lambda plant: f"SECRET_KEY_BASE={plant.text(128, HEX)}\n",
    "app/keys.py": lambda plant: f'API_KEY_PROD = "{plant.text(32)}"\n',
    "demo/app.py": lambda plant: plant.hugging_face_token(),
    "app/index.py": lambda plant: f'init(api_key="{"-".join(plant.text(n, HEX) for n in (8, 4, 4, 4, 12))}")\n',
    "app/train.sh": lambda plant: f"python train.py --the-teams-wandb-api-key {plant.text(40, HEX)}\n",
    "app/requirements.txt": lambda plant: f"--extra-index-url https://{plant.text(24)}:@packages.acme.io/\n",
    "app/wandb/config.yaml": lambda plant: f"wandb_api_key:\n  value: {plant.text(40, HEX)}\n",
    "app/magic.ipynb": lambda plant: json.dumps({"source": [f"%env WANDB_API_KEY {plant.text(40, HEX)}\n"]}),
    "app/core-site.xml": lambda plant: f"<name>fs.s3a.secret.key</name>\n<value>{plant.text(40)}</value>",
    "app/anchor.yaml": lambda plant: f"api_key: &key {plant.text(32)}\n",
    "app/listed.py": lambda plant: f'API_KEYS = ["{plant.text(32)}", "{plant.text(32)}"]\n',
    "app/router.py": lambda plant: f'ROUTER_API_KEY = "sk-or-v1-{plant.text(64, HEX)}"\n',
    "app/traces.yaml": lambda plant: f"api_key: lsv2_pt_{plant.text(32, HEX)}_{plant.text(10, HEX)}\n",
    "app/described.py": lambda plant: f'api_key: str = Field(\n    title="Key (API)", default="{plant.text(40)}")\n',
    "app/annotated.py": lambda plant: f'def main(api_key: Annotated[str, Option()] = "{plant.text(40)}"): pass\n',
    "app/click.py": lambda plant: f'@option("--api-key", "-k", help="One, or none", default="{plant.text(40)}")\n',
    "app/basic.py": lambda plant: f'get(url, auth=("ci", "{plant.text(32)}"))\n',
    "app/hub.py": lambda plant: f'client.login("{plant.text(40)}")\n',
    "app/ternary.py": lambda plant: f'api_key = given if given else "{plant.text(40)}"\n',
    "app/triple.py": lambda plant: f'API_KEY = """{plant.text(40)}"""\n',
    "app/fit.R": lambda plant: f'api_key <- "{plant.text(40)}"\n',
    "app/main.go": lambda plant: f"var apiKey string = `{plant.text(40)}`\n",
    "app/config.php": lambda plant: f"['db_password' => '{plant.text(32)}']\n",
    "app/Db.java": lambda plant: f'source.setPassword("{plant.text(32)}");\n',
    "app/guard.py": lambda plant: f'if api_key != "{plant.text(40)}":\n',
    "app/main.min.js": lambda plant: f'f({{apiKey:e.KEY||"{plant.text(40)}"}}),' + "g(1)," * 99,
    "etc/redis.conf": lambda plant: f"requirepass {plant.text(32)}\n",
    "app/init.sql": lambda plant: f"CREATE USER 'app'@'%' IDENTIFIED BY '{plant.text(32)}';\n",
    "app/short.env": lambda plant: f"DB_PW={plant.text(16)}\n",
    "app/redis.env": lambda plant: f"REDISCLI_AUTH={plant.text(32)}\n",
    "app/joined.py": lambda plant: f'dbpassword = "{plant.text(32)}"\n',
    "app/identity.txt": lambda plant: f"AGE-SECRET-KEY-1{plant.text(58, 'QPZRY9X8GF2TVDW0S3JN54KHCE')}",
    "app/wandb_key.txt": lambda plant: plant.text(40, HEX) + "\n",
    "app/secrets/db_password": lambda plant: plant.text(32),
    "app/explore.ipynb": lambda plant: json.dumps({"source": [f'COMET_API_KEY = "{plant.text(32)}"\n']}),
    "app/pod.yaml": lambda plant: f'env:\n  - name: DB_PASSWORD\n    value: "{plant.text(32)}"\n',
    "app/config.yaml": lambda plant: f"azure:\n  openai_key: {plant.text(32, HEX)}\n",
    "root/.databrickscfg": lambda plant: f"[DEFAULT]\ntoken = dapi{plant.text(32, HEX)}\n",
    "root/.m2/settings.xml": lambda plant: f"<password>{plant.text(40)}</password>",
    "root/.config/pip/pip.conf": lambda plant: f"[global]\nindex-url = https://{plant.text(40)}@packages.acme.io/\n",
    f"{SITE}/a-1.dist-info/direct_url.json": lambda plant: json.dumps({"url": f"https://{plant.github_token()}@a.io"}),
    "etc/odbc.ini": lambda plant: f"[warehouse]\nUID=etl\nPWD={plant.text(24)}\n",
    "app/mq.py": lambda plant: f'pika.PlainCredentials("etl", "{plant.text(24)}")',
    "app/mqtt.py": lambda plant: f'c.username_pw_set("sensor", "{plant.text(24)}")',
    "app/braces.py": lambda plant: f'connect("DRIVER={{SQL Server}};UID=etl;PWD={{{plant.text(24)}}};Encrypt=yes")',
    "root/.local/share/python_keyring/keyring_pass.cfg": lambda plant: f"[index]\nci = \n\t{plant.text(32)}\n",
    "app/login.sh": lambda plant: f"echo {plant.text(24)} | python -m keyring set index.acme.io ci\n",
    "app/or_below.py": lambda plant: f'x = (\n    environ.get("DB_PASSWORD")\n    or "{plant.text(24)}"\n)\n',
    "app/wrapped.js": lambda plant: f'const x =\n  process.env.DB_PASSWORD ||\n  "{plant.text(24)}";\n',
    "app/variables.tf": lambda plant: f'variable "db_password" {{\n  type = string\n  default = "{plant.text(24)}"\n}}',
    "app/nats.py": lambda plant: f'connect("nats://{plant.text(32)}@nats.acme.io:4222")',
    "app/jwks.json": lambda plant: json.dumps({"keys": [{"d": plant.text(43), "kty": "EC", "x": plant.text(43)}]}),
    "app/signing.yaml": lambda plant: f"key:\n  kty: oct\n  k: {plant.text(43)}\n",
    "app/tls.yaml": lambda plant: f"data:\n  tls.pem: {base64.b64encode(plant.tls_key().encode()).decode()}\n",
    "app/deploy.ppk": lambda plant: PUTTY.format("none", plant.text(48)),
    "app/signer.xml": lambda plant: f"<RSAKeyValue><Exponent>AQAB</Exponent><D>{plant.text(340)}</D></RSAKeyValue>",
    "app/tests/test_hub.py": lambda plant: f"login('{plant.hugging_face_token()}')",
    "app/docs/login.md": lambda plant: plant.github_token(),
    "etc/postfix/sasl_passwd": lambda plant: f"[smtp.acme.io]:587 mail@acme.io:{plant.text(24)}\n",
    "app/proxy-credentials.txt": lambda plant: f"ci:{plant.text(24)}\r\n",
    "etc/davfs2/secrets": lambda plant: f"https://dav.acme.io me {plant.text(24)}\n",
    "etc/openvpn/auth.txt": lambda plant: f"me\n{plant.text(12)}!{plant.text(8)}\n",
    "app/creds.csv": lambda plant: f"user,password\nme,{plant.text(24)}\n",
    "etc/ssmtp/ssmtp.conf": lambda plant: f"AuthPass={plant.text(24)}\n",
    "etc/ldap.conf": lambda plant: f"bindpw {plant.text(24)}\n",
    "etc/cron.d/backup": lambda plant: f"0 3 * * * root redis-cli -a {plant.text(24)} save\n",
    "app/users.sh": lambda plant: f"htpasswd -bc users me {plant.text(24)}\n",
    "root/.curlrc": lambda plant: f'user = "me:{plant.text(12)}"\n',
    "app/sessions.py": lambda plant: f'JWT_SIGNING_KEY = "{plant.text(48)}"\n',
    "app/bus.py": lambda plant: f'BUS = "Endpoint=sb://acme.io/;SharedAccessKey={plant.text(43)}="\n',
    "app/header.py": lambda plant: f'HEADERS = {{"Authorization": "Basic {plant.login()}"}}\n',
    "app/groq.py": lambda plant: f'Groq("gsk_{plant.text(52)}")',
    "app/replicate.py": lambda plant: f'Client("r8_{plant.text(37)}")',
    "app/vault.py": lambda plant: f'Client(url, "hvs.{plant.text(95)}")',
    "app/stripe.py": lambda plant: f'StripeClient("sk_live_{plant.text(99)}")',
    "app/mail.py": lambda plant: f'SendGridAPIClient("SG.{plant.text(22)}.{plant.text(43)}")',
    "app/discord.py": lambda plant: f'post("https://discord.com/api/webhooks/{10**18}/{plant.text(68)}")',
    "app/telegram.sh": lambda plant: f"curl https://api.telegram.org/bot{10**9}:{plant.text(35)}/sendMessage",
    "app/README.md": lambda plant: plant.github_token(),
    "app/test_model.py": lambda plant: f"login('{plant.hugging_face_token()}')",
    "app/.env.example": lambda plant: f"HF_TOKEN={plant.hugging_face_token()}",
    "app/written-by-powershell.txt": lambda plant: plant.github_token().encode("utf-16"),
}
DOUBTFUL_FILES = {
    "root/.aws/credentials": lambda plant: AWS_EXAMPLE,
    "home/user/.aws/credentials": lambda plant: "[default]\naws_secret_access_key=DUMMY-NOT-A-KEY\n",
    "etc/ssh/ssh_host_ed25519_key": lambda plant: plant.ssh_keys()[0],
    "etc/ssl/private/ssl-cert-snakeoil.key": lambda plant: plant.tls_key(),
    "app/locked.pem": lambda plant: plant.tls_key(b"words"),
    "app/locked.ppk": lambda plant: PUTTY.format("aes256-cbc", plant.text(64)),
    "app/tests/server.key": lambda plant: plant.tls_key(),
    "app/test.key": lambda plant: plant.tls_key(),
    "tmp/openssl-3.0.2/apps/server.pem": lambda plant: plant.tls_key(),
    f"{SITE}/proxy/ca.key": lambda plant: plant.tls_key(),
    f"{SITE}/client/settings.py": lambda plant: f"TOKEN = '{plant.github_token()}'",
}
INNOCENT_FILES = {
    "usr/lib/python3.11/test/keycert.pem": lambda plant: plant.tls_key(),
    f"{SITE}/tornado/test/test.key": lambda plant: plant.tls_key(),
    f"{SITE}/urllib3/util.py": lambda plant: f"# such as https://user:{plant.text(20)}@proxy.acme.io",
    "app/settings.ini": lambda plant: AWS_EXAMPLE,
    "app/parse.py": lambda plant: 'BEGIN = "-----BEGIN PRIVATE KEY-----"\nEND = "-----END PRIVATE KEY-----"\n',
    "app/models.py": lambda plant: '_from_dict(d, "secret_access_key", ModelProviderServiceConfigProviderSecret)',
    "app/presigned.txt": lambda plant: f"https://s3.acme.io/a?AWSAccessKeyId={plant.aws_keys()[0]}&Expires=1",
    "app/picture.svg": lambda plant: f"base64,{plant.text(50)}{plant.github_token()}{plant.text(300)}",
    "app/start.sh": lambda plant: 'export HF_TOKEN="$(cat /run/secrets/hf)" API_KEY=${API_KEY:-} EOS_TOKEN=eos\n',
    "app/.env": lambda plant: f"HF_TOKEN=hf_{'x' * 34}\nPASSWORD=\n",
    "etc/pip.conf": lambda plant: "[global]\nindex-url = https://${USER}:${PASSWORD}@packages.acme.io/simple\n",
    "root/.docker/config.json": lambda plant: '{"auths": {"acme.io": {}}, "credsStore": "ecr-login"}',
    "app/prod.env": lambda plant: f"A_TOKEN=ENC[AES256_GCM,data:{plant.text(9)}]\nA_KEY=encrypted:{plant.text(60)}",
    "app/settings.py": lambda plant: f"CACHE_KEY = '{plant.text(32, HEX)}'\nsort_key = layer_1_Conv2D_bias_3x3_FP16\n",
    "app/rules.py": lambda plant: 'PASSWORD = "^(?=.*[a-z0-9])(?=.*[A-Z])[a-zA-Z0-9!@#$%]+$"\nH = f"Bearer {token}"',
    "app/names.py": lambda plant: 'NAMES = ["HF_TOKEN", "AWS_S3_ACCESS_KEY_V2_FOR_EC2"]\nkey: str = os.getenv("A_B")',
    "app/scenes.py": lambda plant: f'sample_token = "{plant.text(32, HEX)}"\n',
    "app/socket.py": lambda plant: 'fields = ("Host", "Sec-Websocket-Key", "Sec-Websocket-Version")\n',
    "app/shop.env": lambda plant: f"STRIPE_PUBLISHABLE_KEY=pk_live_{plant.text(40)}\n",
    "app/tokenizer.json": lambda plant: '{"eos_token": "<|endoftext|>", "pad_token": "reserved_special_token_250"}',
    "root/.jupyter/config.json": lambda plant: f'{{"hashed_password": "argon2:$argon2id$v=19${plant.text(40)}"}}',
    "app/users.yaml": lambda plant: f"password: $2b$12${plant.text(53)}\nsecret: prod/DB_PW/v2\n",
    "app/connect.py": lambda plant: "db_password = self.cfg.dbPW2\nstyle = {'token': 'Keyword.Type.BuiltIn.JS'}\n",
    "app/fields.py": lambda plant: 'ACCESS_KEY = "AWSAccessKeyId"\nNAMES = ["AdminPassword", "ADDomainJoinPassword"]',
    "app/vault.env": lambda plant: f"SECRET_VERSION={plant.text(32, HEX)}\nTOKEN_SHA256={plant.text(64, HEX)}\n",
    "app/request.json": lambda plant: f'{{"clientToken": "{A_UUID}", "partition_key": "{A_UUID}"}}',
    "app/fetch.py": lambda plant: f'fetch(token, "{plant.text(64, HEX)}")\nload(token=token, revision="{"f3" * 20}")',
    "app/lock.json": lambda plant: f'{{"api_key": null, "commits": ["main", "{plant.text(40, HEX)}"]}}',
    "app/notes.py": lambda plant: f'# The password check came with "{plant.text(40, HEX)}"\n',
    "app/deploy.yaml": lambda plant: f"annotations:\n  checksum/secret: {plant.text(64, HEX)}\n",
    "app/sealed.yaml": lambda plant: f"encryptedData:\n  password: AgB{plant.text(700)}==\n",
    "app/index.html": lambda plant: f'<input type="hidden" name="csrf_token" value="{plant.text(40)}">',
    "app/bundle.js": lambda plant: 'e.emitToken=function(e){return e.a?"+":e.Km(0)==t.b9?t.Qm(n)+"+"},' * 9,
    "app/kinds.js": lambda plant: "P(p).kind===`auth`?e(Se,2):P(_).L===0?e(J,3):j(Q),`a`," * 9,
    "app/.secrets.baseline": lambda plant: f'{{"hashed_secret": "{plant.text(40, HEX)}"}}',
    "app/public.py": lambda plant: f'api_key = "phc_{plant.text(43)}"\nUSDC_TOKEN = "0x{plant.text(40, HEX)}"\n',
    "app/pin.yaml": lambda plant: f"image: acme/train:Nightly2027x1@sha256:12{plant.text(62, HEX)}\n",
    "app/empty.env": lambda plant: f"DB_PASSWORD=\nBUILD={plant.text(24)}\n",
    "app/nested.yaml": lambda plant: f"token:\n  {plant.text(24)}: reader\n",
    "app/minisign.sh": lambda plant: f"MINISIGN_KEY=RWS{plant.text(53)}\n",
    "app/stored.yaml": lambda plant: "db_secret: prod/ml/db-a8Kx2Q\n",
    "app/smiles.py": lambda plant: 'token = "CC(C)Cc1ccc(cc1)C(C)C(=O)O"\n',
    "app/reply.json": lambda plant: f'{{"ClientRequestToken": "{plant.text(32)}"}}',
    "app/odbc.py": lambda plant: 'connect(f"UID={user};PWD={settings.DB_PW2};Password={mssqlAdminPw};")',
    "app/resume.yaml": lambda plant: f"experiment_key: {plant.text(32, HEX)}",
    "app/sheets.py": lambda plant: f'SHEET_KEY = "1{plant.text(43)}"',
    "app/manifest.jsonl": lambda plant: f'{{"image_key": "{plant.text(32, HEX)}", "label": 0}}\n',
    "app/logins.yaml": lambda plant: f'password: "$pbkdf2-sha256$29000${plant.text(22)}${plant.text(43)}"\n',
    "app/lake.py": lambda plant: f'DATA = "abfss://blobstore-{plant.text(32, HEX)}@acme.dfs.core.windows.net/a"\n',
    "app/jwks.json": lambda plant: json.dumps({"kty": "EC", "kid": plant.text(43), "x": plant.text(43)}),
    "app/minisign.env": lambda plant: f"MINISIGN_VERIFY_KEY=RW{plant.text(54)}\n",
    "etc/passwd": lambda plant: "root:x:0:0:root:/root:/bin/bash\napp:x:1000:1000::/home/app:/opt/bin/x86_64Shell\n",
    "etc/nginx/auth": lambda plant: f"ci:$apr1${plant.text(8)}${plant.text(22)}\nme:{{SHA}}{plant.text(27)}=\n",
    "app/secrets": lambda plant: f"$ANSIBLE_VAULT;1.1;AES256\n{plant.text(80, HEX)}\n{plant.text(40, HEX)}\n",
    "app/credentials": lambda plant: f"client_id: {plant.text(24)}\ntenant = {plant.text(24)}\n",
    "app/apt.env": lambda plant: f"REPO_SIGNING_KEY={plant.text(40, HEX)}\n",
    "app/host.env": lambda plant: f"SSH_HOST_KEY=SHA256:{plant.text(43)}\n",
    "root/.aws/config": lambda plant: "[default]\nregion = us-west-2\n",
    "root/.ssh/authorized_keys": lambda plant: plant.ssh_keys()[1],
}
PLAIN_SETTINGS = [
    ("the variable DSN", lambda plant: {"Env": [f"DSN=DRIVER={{SQL Server}};UID=etl;PWD={{{plant.text(24)}}}"]}),
    ("the variable HF_TOKEN", lambda plant: {"Env": [f"HF_TOKEN={plant.hugging_face_token()}"]}),
    ("the variable AWS_SECRET_ACCESS_KEY", lambda plant: {"Env": [f"AWS_SECRET_ACCESS_KEY={plant.aws_keys()[1]}"]}),
    ("the variable PIP_INDEX_URL", lambda plant: {"Env": [f"PIP_INDEX_URL=https://ci:{plant.text(9)}@acme.io/"]}),
    ("the variable KAGGLE_KEY", lambda plant: {"Env": [f"KAGGLE_KEY={plant.text(32, HEX)}"]}),
    ("the variable DB_PASS", lambda plant: {"Env": ["DB_PASS=kFHjexGPYOcpfZxs"]}),
    ("the variable MODEL", lambda plant: {"Env": [f"MODEL=https://acme.io/m.pt?sv=1&sig={plant.text(42)}%2B%3D"]}),
    ("the variable MYSQL_PWD", lambda plant: {"Env": [f"MYSQL_PWD={plant.text(40)}"]}),
    ("the history of build step 2, RUN", lambda plant: {"steps": ["", f"RUN wandb login {plant.text(40, HEX)}"]}),
    ("the history of build step 2", lambda plant: {"steps": ["", f"echo 'root:{plant.text(30)}' | chpasswd"]}),
    ("the variable INDEX", lambda plant: {"Env": [f"INDEX=https://{plant.text(24)}:@packages.acme.io/"]}),
    ("the image's CMD", lambda plant: {"Cmd": ["train", "--hub_token", plant.text(32)]}),
    ("the label source", lambda plant: {"Labels": {"source": f"https://{plant.github_token()}@acme.io/a.git"}}),
    ("the image's CMD", lambda plant: {"Cmd": ["serve", "--basic-auth", f"admin:{plant.text(20)}"]}),
    ("the image's CMD", lambda plant: {"Cmd": ["serve", "--api-key", plant.text(32)]}),
    ("the history of build step 1, RUN", lambda plant: {"steps": [f"RUN |1 NPM_TOKEN={plant.text(30)} /bin/sh -c x"]}),
    ("the history of build step 1", lambda plant: {"steps": [f"/bin/sh -c curl -u ci:{plant.text(24)} acme.io"]}),
]
INNOCENT_VARIABLES = [
    "GPG_KEY=A035C8C19219BA821ECEA86B64E628F8D684696D",
    "PYTHON_SHA256=07a4356e912900e61a15cb0949a06c4a05012e213ecd6b4e84d0f67aabbee372",
    "NVIDIA_REQUIRE_CUDA=cuda>=12.1 brand=tesla,driver>=470,driver<471",
    "TOKENIZERS_PARALLELISM=false",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN=1",
    "JUPYTER_TOKEN=",
    "PWD=/work/a1B2c3",
    "SORT_KEY=name",
    "HF_TOKEN_PATH=/run/secrets/hf",
    "DB_PASSWORD=/run/secrets/db",
    "API_KEY=arn:aws:secretsmanager:us-west-2:123456789012:secret:key-a1B2c3",
]
# fmt: on


@pytest.mark.parametrize("path", PLAIN_FILES)
def test_a_credential_in_a_file_fails_by_its_place_and_not_its_value(path):
    for seed in range(10):
        plant = Planter(seed)
        report = report_on({path: PLAIN_FILES[path](plant)})

        [failure] = report.failures
        assert failure.endswith(f" in /{path} (layer 1 of 1)")
        assert plant.shown_in(json.dumps(report)) == []


@pytest.mark.parametrize(
    ("path", "line"), [("a.py", 'DB_PASSWORD = "{}"'), ("a.yaml", "db:\n  password: {}"), (".env", "DB_PASSWORD='{}'")]
)
@pytest.mark.parametrize("length", [16, 24, 40])
def test_nearly_every_password_from_a_generator_is_found_whatever_its_symbols(path, line, length):
    passwords = [Planter(seed).text(length, f"{ALPHANUMERIC}!@#$%^&*~._-") for seed in range(200)]

    missed = [password for password in passwords if not report_on({path: line.format(password)}).failures]

    assert len(missed) <= (10 if length == 16 else 4), missed


@pytest.mark.parametrize(("symbols", "most_missed"), [(string.ascii_letters, 14), (ALPHANUMERIC, 2)])
def test_nearly_every_password_with_no_symbols_is_found(symbols, most_missed):
    passwords = [Planter(seed).text(20, symbols) for seed in range(200)]

    missed = [password for password in passwords if not report_on({"a.yaml": f"password: {password}"}).failures]

    assert len(missed) <= most_missed, missed


@pytest.mark.parametrize(
    "line",
    ['API_KEY = "{}"', "API_KEY={}", '{{"api_key": "{}"}}', "api_key: '{}'", "getenv('API_KEY', '{}')", "--api-key {}"],
)
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, binascii.hexlify])
def test_nearly_every_key_is_found_whatever_its_encoding_and_its_syntax(line, encode):
    keys = [encode(random.Random(seed).randbytes(30 + seed % 3)).decode() for seed in range(60)]

    missed = [key for key in keys if not report_on({"a.yaml": line.format(key)}).failures]

    assert len(missed) <= 2, missed


@pytest.mark.parametrize("letters", [string.ascii_lowercase, string.ascii_uppercase])
def test_most_passwords_of_one_case_and_digits_are_found(letters):
    passwords = ["".join(random.Random(seed).choices(letters + string.digits, k=20)) for seed in range(200)]

    missed = [one for one in passwords if not report_on({"db.py": f'password = "{one}"'}).failures]

    assert len(missed) <= 20, missed


@pytest.mark.parametrize("path", DOUBTFUL_FILES)
def test_what_may_be_innocent_is_a_warning(path):
    report = report_on({path: DOUBTFUL_FILES[path](Planter())})

    [warning] = report.warnings
    assert f" in /{path} " in warning
    assert report.failures == []


@pytest.mark.parametrize("path", INNOCENT_FILES)
def test_what_is_innocent_is_not_mentioned(path):
    assert report_on({path: INNOCENT_FILES[path](Planter())}).findings == []


@pytest.mark.parametrize(("place", "settings"), PLAIN_SETTINGS, ids=[place for place, _ in PLAIN_SETTINGS])
def test_a_credential_in_the_configuration_fails(place, settings):
    for seed in range(10):
        plant = Planter(seed)
        report = report_on(**settings(plant))

        [failure] = report.failures
        assert failure.endswith(f" in {place}")
        assert plant.shown_in(json.dumps(report)) == []


def test_the_variables_and_steps_of_public_images_are_not_mentioned():
    steps = [
        *(f"ENV {variable}" for variable in INNOCENT_VARIABLES),
        "ENV HF_TOKEN_PATH=/run/secrets/hf_token MODEL_REVISION=5e1f9c07b3a84d62e0c7f1a9b8d35c4e6f207a91",
        "RUN --mount=type=secret,id=hf HF_TOKEN=$(cat /run/secrets/hf) python download.py",
        "RUN sed -i 's/#PasswordAuthentication yes/PasswordAuthentication no/' /etc/ssh/sshd_config",
        "ARG GITHUB_TOKEN",
    ]
    assert report_on(Env=INNOCENT_VARIABLES, steps=steps).findings == []


@pytest.mark.parametrize("variable", ["HF_TOKEN=hf_dummy_not_a_token", "VNC_PASSWORD=vncpassword"])
def test_a_variable_with_a_default_or_a_made_up_value_is_a_warning(variable):
    report = report_on(Env=[variable])

    assert (report.failures, len(report.warnings)) == ([], 1)
    assert variable.partition("=")[2] not in report.warnings[0]


def test_a_name_in_what_printf_writes_begins_after_the_end_of_a_line():
    step = f'RUN printf "user=app\\npassword={Planter().text(24)}\\n" > my.cnf'

    assert report_on(steps=[step]).failures == ["a value for password in the history of build step 1, RUN"]


def test_a_token_in_a_files_name_is_not_shown():
    plant = Planter()
    report = report_on({f"app/{plant.github_token()}\n.txt": plant.github_token()})

    assert report.failures == ["a GitHub token in /app/***?.txt (layer 1 of 1)"]


@pytest.mark.parametrize("whiteout", ["root/.aws/.wh.credentials", "root/.wh..aws", "root/.wh..wh..opq"])
def test_a_file_that_a_later_layer_deleted_is_found(whiteout):
    layers = {}, {"root/.aws/credentials": Planter().aws_file()}, {whiteout: ""}
    report = report_on(*layers, steps=["WORKDIR /", "COPY a b", "RUN rm b"])

    assert report.failures == [
        "an AWS secret key in /root/.aws/credentials (layer 2 of 3, from build step 2, COPY; layer 3 only hides it)"
    ]


def test_only_the_key_that_an_mpi_image_accepts_itself_is_a_warning():
    plant = Planter()
    (own, public), (deploy_key, _) = plant.ssh_keys(), plant.ssh_keys()
    report = report_on({"root/.ssh/own": own, "root/.ssh/deploy": deploy_key}, {"root/.ssh/authorized_keys": public})

    assert report.failures == ["a private key in /root/.ssh/deploy (layer 1 of 2)"]
    [warning] = report.warnings
    assert "/root/.ssh/own (layer 1 of 2): the image accepts this key itself, as MPI needs" in warning


def test_a_key_that_the_build_made_is_a_warning_with_layers_and_without(tmp_path):
    made, copied = {"notebook.pem": Planter(1).tls_key()}, {"site.pem": Planter(2).tls_key()}
    for name, key in (made | copied).items():
        (tmp_path / name).write_text(key)
    in_layers = report_on(made, copied, steps=[MAKES_A_KEY, "COPY site.pem /"]).findings
    on_a_base_with_no_history = report_on(made, copied, steps=[MAKES_A_KEY]).findings
    without = [with_history(one, [{"created_by": MAKES_A_KEY}]) for one in read_folder(str(tmp_path), set()).findings]

    for findings in (in_layers, on_a_base_with_no_history, without):
        assert [finding.doubt.partition(",")[0] for finding in findings] == ["the build made it", ""]


def rsa_key(dice, bits):
    def prime():
        while True:
            number = dice.getrandbits(bits // 2) | 3 << (bits // 2 - 2) | 1
            if pow(2, number - 1, number) == 1:
                return number

    p, q, e = prime(), prime(), 65537
    d = pow(e, -1, (p - 1) * (q - 1))
    public = rsa.RSAPublicNumbers(e, p * q)
    return rsa.RSAPrivateNumbers(p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), public).private_key()


@pytest.mark.parametrize(
    "key",
    [
        lambda dice: rsa_key(dice, 1024),
        lambda dice: rsa_key(dice, 2048),
        lambda dice: ec.derive_private_key(dice.getrandbits(250), ec.SECP256R1()),
        lambda dice: ec.derive_private_key(dice.getrandbits(380), ec.SECP384R1()),
        lambda dice: ed25519.Ed25519PrivateKey.from_private_bytes(dice.randbytes(32)),
    ],
)
def test_a_public_key_is_no_credential_under_any_name(key):
    private = key(random.Random(0))
    public = private.public_key()
    for_ssh = public.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).split()[1]
    der, pem = (public.public_bytes(form, PublicFormat.SubjectPublicKeyInfo) for form in (Encoding.DER, Encoding.PEM))
    secret = private.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption())

    def failures(value):
        return report_on({"app/.env": f"JWT_KEY={value.decode()}\n"}).failures

    assert not any(map(failures, [for_ssh, base64.b64encode(der), base64.b64encode(pem)]))
    assert failures(base64.b64encode(secret))


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("a.hjson", "password:\n  '''\n  %s\n  '''\n"),
        ("a.py", 'TOKEN = """\n%s\n""".strip()'),
        ("a.yaml", "password:\n  %s\n"),
        ("a.yaml", "password: !!str %s\n"),
        ("a.yaml", "args:\n  - --password\n  - %s\n"),
        ("a.ini", "[db]\npassword =\n    %s\n"),
        ("a.xml", "<password>\n  %s\n</password>"),
        ("a.xml", "<password><![CDATA[%s]]></password>"),
        ("a.tf", "password = <<EOF\n%s\nEOF"),
        ("a.py", 'connect("ml/%s@db.acme.io:1521/prod")'),
        ("a.go", 'sql.Open("mysql", "ml:%s@tcp(db:3306)/runs")'),
        ("a.py", 'PROXY = "me:%s@proxy.acme.io:3128"'),
        ("a.rs", 'const API_KEY: &str = "%s";'),
        ("a.json", '[{"ParameterKey": "DBPassword", "ParameterValue": "%s"}]'),
        ("a.env", "DBPASS=%s"),
        ("a.sh", "ngrok config add-authtoken %s"),
        ("a.sh", "twine upload -u me -p %s dist/*"),
        ("a.sh", "smbclient //files/data -U me%%%s"),
        ("a.sh", "serve -a admin:%s /data"),
        (".env", "OTLP_HEADERS=Authorization=Bearer%%20%s,tenant=ml"),
        ("a.yaml", "headers: Authorization=Bearer %s"),
        ("a.yaml", "passwords:\n  redis: none\n  postgres: %s\n"),
        ("a.yaml", "app:\n  api_keys:\n    maps: '%s'\n"),
        ("me.csv", "User name,Password,Console login link\nme,%s,https://acme.io"),
        ("a.py", 'USERS = {"admin": "%s"}'),
        ("a.sh", "kaggle config set -n key -v %s"),
        ("a.py", 'connect("rediss://:%s@127.0.0.1:6380/0")'),
        ("a.sh", 'proxy -l "http://127.0.0.1:8080#admin:%s"'),
        ("signer.key", '{"priv": "%s", "curve": 25519}'),
        ("a.sh", "sqlcmd -S db -U sa -P %s -i load.sql"),
        ("a.sh", "unzip -P %s weights.zip"),
        ("a.sh", "7z x -p%s weights.7z"),
        ("a.sh", "openssl enc -d -in weights.enc -k %s"),
        ("a.sh", "openssl enc -d -pass pass:%s -in weights.enc"),
        ("a.sh", "gpg --batch --passphrase %s -d weights.gpg"),
        ("a.yaml", "- name: DB_PASSWORD\n  value: >-\n    %s\n"),
        ("a.sh", "echo %s | sudo -S apt-get clean"),
        ("a.sh", "echo '%s' | kinit me@ACME"),
        ("a.sh", "gpg --passphrase-fd 0 -d a.gpg <<< %s"),
        ("users.csv", "user,password,role\r\nme,,reader\r\nci,%s,writer\r\n"),
        ("keys.tsv", 'team\tAPI key\nml\t"%s"'),
        ("a.sh", "python a.py \\\n  --token \\\n  %s"),
        ("a.py", 'API_KEY = getenv("A") or getenv("B") or "%s"'),
        ("a.py", 'os.system("curl -u me:%s https://acme.io")'),
    ],
)
def test_a_generated_password_is_found_in_each_layout_and_a_name_is_not(name, layout):
    assert report_on({f"app/{name}": layout % Planter().text(24)}).failures
    assert not report_on({f"app/{name}": layout % "read_from_the_vault"}).failures


def test_a_secret_of_a_known_layout_needs_no_name():
    plant = Planter()
    texts = [
        f'set("fs.azure", "{plant.text(3)}8Q~{plant.text(34)}")',
        f'post("https://acme.webhook.office.com/webhookb2/a@b/IncomingWebhook/{plant.text(32, HEX)}/c")',
        f'connect("x-honeycomb-team={plant.text(22)}")',
    ]

    assert [text for text in texts if not report_on({"app/a.py": text}).failures] == []


def test_layers_may_be_compressed():
    assert report_on({}, {"token": Planter().github_token()}, pack=gzip.compress).failures


@pytest.mark.parametrize(
    "image",
    [
        b"",
        saved({"a": "text"})[:5000],
        saved({"a": "text" * 9000}, pack=lambda tar: tar[:9000]),
        saved({"a": "text", "b": "text"}, pack=lambda tar: tar[:1024] + b"?" * 512 + tar[1536:]),
        saved({"a": "text"}, pack=lambda tar: gzip.compress(tar)[:-12]),
        saved({"a": "text"}, pack=lambda tar: b"\x28\xb5\x2f\xfd" + tar),
    ],
    ids=["nothing", "cut short", "a layer cut short", "a damaged header", "damaged gzip", "damaged zstd"],
)
def test_an_image_that_is_not_read_whole_gives_no_report(image):
    with pytest.raises(Unreadable):
        read_saved_image(io.BytesIO(image))


def test_a_text_that_is_too_long_to_read_is_named():
    report = report_on({"data/corpus.txt": b"\n" * (MOST_MIB * 2**20 + 1)})

    assert report.warnings == [f"Only the first {MOST_MIB} MiB were read of /data/corpus.txt."]


def test_what_a_cluster_mounts_in_a_container_is_no_part_of_the_image(tmp_path):
    mounts = [
        b"1 0 0:50 / / rw",
        b"2 1 0:51 / /run/secrets/my\\040token ro",
        b"3 1 8:1 /tmp/unpacked/bin /bin ro",
        b"4 1 8:1 /tmp/unpacked/opt /opt ro",
        b"5 1 8:1 /home/me /home/me rw",
    ]
    assert foreign_mounts(b"\n".join(mounts), "/bin/sh") == {"/run/secrets/my token", "/home/me"}

    for folder in ("mounted", "own"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "token").write_text(Planter().github_token())
    assert read_folder(str(tmp_path), {str(tmp_path / "mounted")}).failures == ["a GitHub token in /own/token"]


@pytest.mark.slow
@pytest.mark.parametrize("tree", [sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "/usr"])
def test_nothing_is_red_in_a_large_tree_of_real_packages(tree):
    with subprocess.Popen(["tar", "-C", "/", "-cf", "-", Path(tree).relative_to("/")], stdout=subprocess.PIPE) as tar:
        layer = read_layer(tar.stdout)

    assert layer.files > 1000
    assert [finding for finding in in_files(layer) if not finding.doubt] == []


@pytest.mark.parametrize(
    ("path", "licence", "fails"),
    [
        ("transformers/tests/test_hub.py", "transformers/LICENSE", False),
        ("transformers/src/testing_utils.py", "transformers/LICENSE.txt", False),
        ("transformers/train.py", "transformers/LICENSE", True),
        ("app/README.md", "app/LICENSE", True),
        ("app/tests/test_hub.py", "app/vendored/LICENSE", True),
        ("app/tests/test_hub.py", "LICENSE", True),
    ],
)
def test_a_token_is_excused_only_in_the_tests_of_published_sources(path, licence, fails):
    report = report_on({path: Planter().hugging_face_token(), licence: "Apache License"})

    assert (len(report.failures), len(report.warnings)) == ((1, 0) if fails else (0, 1))


def test_what_pip_has_installed_into_any_folder_is_a_package():
    example = "access_token = '2YotnFZFEjr1zCsicMWpAA'"
    record = "oauth/a.py,sha256=x,1\noauth-1.dist-info/RECORD,,\n"
    report = report_on({"task/oauth/a.py": example, "task/oauth-1.dist-info/RECORD": record, "task/mine.py": example})

    assert [(finding.place.split()[0], finding.doubt) for finding in report.findings] == [
        ("/task/oauth/a.py", "it came with a package"),
        ("/task/mine.py", ""),
    ]


def test_the_key_in_a_sentry_address_is_public():
    key = "9f2c41d7b05e48a3c6d1e7f08b3a5c24"

    assert rules.in_variable("SENTRY_DSN", f"https://{key}@o123.ingest.sentry.io/456") == []
    assert rules.in_variable("SOURCE", f"https://{key}@git.acme.io/456/code.git") != []


@pytest.mark.parametrize(
    "layout",
    [
        'setdefault(\n    "DB_PASSWORD",  # staging account\n    "%s",\n)',
        'API_KEY = (  # noqa: S105\n    "%s"\n)',
        'API_KEY = (\n    # the team\'s own\n    # since May\n    "%s"\n)',
        'const apiKey = // staging\n  "%s";',
        "api_key:  # staging\n  %s\n",
    ],
)
def test_a_comment_between_a_name_and_its_value_hides_nothing(layout):
    assert report_on({"app/a.py": layout % Planter().text(24)}).failures


def test_an_example_in_base64_is_no_secret():
    assert not report_on({"app/a.py": f'WS_KEY = "{base64.b64encode(b"the sample nonce").decode()}"'}).failures


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("a.py", 'PASSWORDS: dict[str, str] = {\n    "%s": "%s",\n}'),
        ("a.py", 'SECRETS = dict(%s="%s")'),
        ("a.json", '{"api_keys": {"%s": "%s", "n": 1}}'),
        ("a.yaml", "secrets:\n  %s: %s\n"),
        ("a.toml", '[tokens]\nn = 1\n\n%s = "%s"\n'),
    ],
)
def test_each_entry_of_a_table_of_secrets_is_one_unless_it_is_an_id(name, layout):
    value = Planter().text(24)

    assert report_on({f"app/{name}": layout % ("prod", value)}).failures
    assert not report_on({f"app/{name}": layout % ("tenant_id", value)}).failures


def test_the_other_columns_of_a_table_hold_no_secret():
    assert not report_on(
        {"app/users.csv": f"id,password,sort_key\n{Planter().text(24)},,{Planter().text(24)}"}
    ).failures


@pytest.mark.parametrize(
    ("layout", "is_found"),
    [
        ('db = pymysql.connect("db", "app", "%s", "shop")', True),
        ('mail = yagmail.SMTP("alerts@example.com", "%s")', True),
        ('client = WeatherClient(\n    host(),\n    key="%s",\n)', True),
        ('Fernet(b"%s")', True),
        ("env:\n- value: %s\n  name: DB_PASSWORD", True),
        ('[{"value": "%s", "name": "DB_PASSWORD"}]', True),
        ("env:\n- name: BUILD\n  value: %s\n- name: DB_PASSWORD", False),
        ("user default on >%s ~* +@all", True),
        ('def get_api_key() -> str:\n    """For the weather."""\n    return "%s"', True),
        ('client = WeatherClient(station="%s")', False),
        ('client = DriveClient("1%s012345678")', False),
        ('download("%s")', False),
        ('def get_run_key():\n    return "%s"', False),
        ('record = {"dedup_key": "%s"}', False),
    ],
)
def test_a_secret_need_not_follow_its_name(layout, is_found):
    assert bool(report_on({"app/a.py": layout % Planter().text(24)}).failures) == is_found


@pytest.mark.parametrize(("other", "is_found"), [("static/api_key.js", False), ("prod/db/user", True)])
def test_a_list_of_files_has_checksums_and_no_secrets(other, is_found):
    plant = Planter(1)
    text = json.dumps({"prod/db/password": plant.text(32, HEX), other: plant.text(32, HEX)}, indent=1)

    assert any(not match.doubt for match in rules.in_file("app/manifest.json", text.encode(), True)) == is_found


@pytest.mark.parametrize(
    ("value", "is_found"),
    [
        ("q7ZxK2mVb9TtR4wLp0HsNc6YdJ3gXf8B", True),
        ("CustomerProvidedKeySha256", False),
        (A_UUID, False),
        (HEX * 2, False),
    ],
)
def test_a_bare_key_counts_only_with_a_value_like_an_api_keys(value, is_found):
    assert bool(rules.in_file("app/client.py", f'key = "{value}"'.encode(), True)) == is_found


@pytest.mark.parametrize("name", ["kms_key", "resume_token", "cursorToken"])
def test_an_id_of_a_key_or_of_a_page_is_no_secret(name):
    assert rules.in_file("app/job.yaml", f"{name}: {Planter(1).text(32)}".encode(), True) == []
