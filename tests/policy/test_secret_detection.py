"""What is taken for a secret, and what is not. Every secret here is made up."""

import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onceward.common import long_texts
from onceward.policy import secret_shapes
from onceward.policy.redaction import HIDDEN, Redactor, hide_secrets

SECRET = "Zq7-made-up-9x"
RANDOM = "aB3dE5gH7jK9mN1pQ3sT5vX7zA9cE1gI3kM5oQ7s"
COMMIT = "9fceb02d0ae598e95dc970b74767f19372d61af8"
UUID = "3f2b8c1e-7d4a-4e9b-a6c5-0d1e2f3a4b5c"


@pytest.mark.parametrize(
    "name",
    [
        "password",
        "newPassword",
        "password_confirmation",
        "PGPASSWORD",
        "db_pass",
        "new_pass",
        "db_pw",
        "passwords",
        "api_keys",
        "client_secret",
        "token",
        "accessToken",
        "GITHUB_TOKEN",
        "apikey",
        "X-Api-Key",
        "aws_secret_access_key",
        "OPENAI_KEY",
        "privateKeyPem",
        "Authorization",
        "Set-Cookie",
        "credentials",
        "card_number",
        *(
            "recovery_code",
            "backupCodes",
            "mfa_code",
            "2fa_code",
            "verification_code",
            "recovery_key",
            "security_answer",
        ),
    ],
)
def test_a_field_is_hidden_by_its_name_and_so_is_a_quotation_of_it(name):
    shown = hide_secrets({"user": {name: SECRET}, "error": f"{SECRET} was refused"})
    assert shown == {"user": {name: HIDDEN}, "error": f"{HIDDEN} was refused"}


@pytest.mark.parametrize(
    "name",
    [
        "max_tokens",
        "page_token",
        "nextPageToken",
        "NextToken",
        "continuationToken",
        "idempotency_key",
        "client_token",
        "ClientRequestToken",
        "key",
        "issue_key",
        "PROJECT_KEY",
        "public_key",
        "token_type",
        "secret_name",
        "password_policy",
        "author",
        "PWD",
        "monkey",
        "bypass",
        "sha",
        *("code", "status_code", "postal_code", "errorCodes", "confirmation_code", "source_code", "answer"),
    ],
)
def test_an_ordinary_field_is_shown(name):
    for value in ({name: RANDOM}, f"{name}={RANDOM}", json.dumps({name: RANDOM}, indent=1)):
        assert hide_secrets(value) == value


@pytest.mark.parametrize(
    "value",
    [
        {"element": "Password input", "ref": "e5", "text": SECRET},
        {"selector": "input[name=api_key]", "value": SECRET},
        {"env": [{"name": "STRIPE_KEY", "value": SECRET}]},
        {"Name": "/prod/db/password", "Value": SECRET},
        {"user": "pat", "pass": SECRET},
        {"variable_name": "DEPLOY_TOKEN", "variable_value": SECRET},
        {"ParameterKey": "DbPassword", "ParameterValue": SECRET},
        {"header": "X-Api-Key", "headerValue": SECRET},
        {"setting": "smtp_password", "setting_value": SECRET},
        {"env_name": "API_KEY", "value": SECRET},
        {"name": "API_KEY", "new_value": SECRET},
        {"secret_name": "prod", "value": SECRET},
        {"name": "Authorization", "value": f"Bearer {SECRET}"},
        {"name": "Authorization", "values": [SECRET]},
        {"headers": [["Accept", "text/plain"], ["Authorization", SECRET]]},
        ["Authorization", f"Basic {SECRET}"],
        {"argv": ["gh", "secret", "set", "PROD", "--body", SECRET]},
        {"argv": ["kubectl", "create", "secret", "generic", "db", f"--from-literal=url={SECRET} x"]},
        {"argv": ["mysql", "-u", "root", f"-p{SECRET}"]},
        {"args": ["deploy", "--api-key", SECRET]},
        {"body": json.dumps({"fields": [{"name": "Password", "value": SECRET}]})},
        {"headers": {"Authorization": f"Bearer {SECRET}"}, "error": f"{SECRET} has expired"},
        {"password": f"{SECRET}/&", "next": f"https://example.test/?next={SECRET}%2F%26"},
    ],
)
def test_a_secret_is_known_by_what_is_beside_it(value):
    assert SECRET not in json.dumps(hide_secrets(value))


@pytest.mark.parametrize(
    "template",
    [
        "DEBUG=1\nDB_PASSWORD=@@\nPORT=80",
        "export API_TOKEN='@@' && run",
        "db:\n  password: @@\n  port: 5432",
        'api_key = "@@"',
        'Failed: {"user": "pat", "password": "@@"}',
        'curl -d "{\\"secret\\":\\"@@\\"}"',
        "deploy --token @@ --force",
        "deploy --password=@@ --force",
        "curl -H 'Authorization: Bearer @@' https://example.test",
        "curl -s -u pat:@@ https://example.test",
        "Cookie: @@\r\nAccept: */*",
        "mysql -u root -p@@ shop",
        "docker login -u pat -p @@",
        "postgresql://app:@@@db.test:5432/shop",
        "https://example.test/a?access_token=@@&page=2",
        "https://example.test/a?X-Amz-Signature=@@&page=2",
        "Server=db;User Id=app;Pwd=@@;",
        "ALTER ROLE app WITH PASSWORD '@@';",
        "CREATE USER app IDENTIFIED BY '@@';",
        "INSERT INTO users (name, joined, password) VALUES ('O''Neil, (Pat)', date(1, 2), '@@'); SELECT 'a', 'b'",
        "insert into users (password, name) values (NULL, 'pat'), ('@@', 'sam')",
        "redis-cli -a @@ ping",
        "mongosh -u pat -p @@",
        "app:@@@tcp(db:3306)/shop",
        "echo 'pat:@@' | sudo chpasswd",
        "<password>@@</password>",
        "Your new password is @@",
        '- textbox "Password" [ref=e5]: @@',
        "İİİ secret=@@ İ",
        "gh secret set PROD --body @@ --repo acme/shop && make deploy TARGET=production",
        "gh secret set PROD --repo acme/shop \\\n  -b '@@'",
        'ssh ci "gh secret set PROD --body \\"@@\\""',
        'gh secret set PROD <<< "@@"',
        "gh variable set DEPLOY_TOKEN --body @@",
        "echo -n '@@' | npx wrangler secret put PROD",
        "printf '%s' @@ | gcloud secrets create prod --data-file=- --labels team=payments",
        'echo "@@" | docker login -u pat --password-stdin',
        "kubectl create secret generic db --from-literal=url=@@ --namespace=shop",
        "kubectl create secret generic db --from-literal 'url=@@'",
        "az keyvault secret set --vault-name shop --name prod --value @@",
        "aws ssm put-parameter --name /prod/db --value @@ --type SecureString",
        "aws ssm put-parameter --name /prod/db/password --value @@",
        "vault kv put secret/shop url=@@",
        "fly secrets set DSN=@@ --app shop",
        'dotnet user-secrets set "Db:Main" "@@"',
        "aws configure set aws_secret_access_key @@",
        "npm config set //registry.test/:_authToken @@",
        "git config --global github.token @@",
        "netlify env:set API_KEY @@",
        "env:\n  - name: DB_PASSWORD\n    value: @@\n  - name: PORT\n    value: '5432'",
        'Refused: {"name": "Authorization", "value": "@@"}',
        "Your recovery code is @@",
    ],
)
def test_only_the_secret_is_taken_out_of_a_text(template):
    assert hide_secrets(template.replace("@@", SECRET, 1)) == template.replace("@@", HIDDEN, 1)


@pytest.mark.parametrize(
    "text", ["password=mypassword", "password: secret", "password: correct.horse", "Cookie: a=b; id=7"]
)
def test_a_secret_that_reads_like_code_is_hidden(text):
    assert hide_secrets(text) in ("password=[redacted]", "password: [redacted]", "Cookie: [redacted]")


@pytest.mark.parametrize(
    "token",
    [
        *(prefix + RANDOM for prefix in ("ghp_", "github_pat_", "glpat-", "sk_live_", "sk-ant-", "sk-", "xoxb-")),
        *(prefix + RANDOM for prefix in ("AIza", "npm_", "hf_")),
        "AKIA" + RANDOM[:16].upper(),
        f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}",
        "-----BEGIN " + f"RSA PRIVATE KEY-----\n{RANDOM}\n{RANDOM}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_token_is_known_by_its_form_wherever_it_is(token):
    assert hide_secrets([f"use {token}, then stop", {token: 1}]) == [f"use {HIDDEN}, then stop", {HIDDEN: 1}]


@pytest.mark.parametrize(
    "value",
    [
        f"git revert {COMMIT} && echo {UUID} sha256:{COMMIT}",
        f"https://example.test:8080/items?pageToken=eyJ{RANDOM}&key=PROJ-1",
        f"ssh://git@example.test/repo task-{RANDOM}",
        "Invalid password: must have 8 characters. The token is invalid.",
        "SyntaxError: Unexpected token 'export'",
        "def login(password: str, token=None):\n    api_key = os.environ['API_KEY']\n    connect(password=password)",
        "PASSWORD=${DB_PASSWORD} deploy --token $TOKEN --password-file /run/secrets/db",
        "Use Bearer authentication",
        "def send(auth: AuthTypes):\n    token = b64encode(pair)\n    login(password=self.password)",
        {"token": "USDC", "max_tokens": 4096, "has_password": True, "pin": 17, "secret": None},
        {"element": "Search box", "text": "password reset"},
        {"name": "Password reset", "text": "Follow the link"},
        {"suite": "login", "pass": "all of them"},
        {"name": "TOKEN_TTL", "value": "3600"},
        {"variable_name": "REGION", "variable_value": "eu-west-1"},
        {"deal_name": "The secret garden", "value": 5000},
        {"header_name": "Authorization", "timeout_value": "3000"},
        {
            "required": ["password", "user_name"],
            "allow": ["Authorization", "Content-Type"],
            "tags": ["auth", "sprint-12"],
        },
        {"paths": ["src/token", "src/oauth2"], "columns": ["password", "address1", "address2"]},
        {"argv": ["gh", "issue", "create", "--body", "Rotate the secret by 2031"]},
        "gh variable set REGION --body eu-west-1",
        'gh secret set PROD --body "$VALUE"; gh secret set OTHER < key.txt; gh secret set THIRD --repo acme/shop',
        "kubectl create secret tls web --cert=tls.crt --from-file ca=ca.pem",
        "aws ssm put-parameter --name /prod/region --value eu-west-1 --type String",
        "Use the secret set by ops@example.test, and set GITHUB_TOKEN before you run it. Then set password rules.",
        "The status code is 50012, and the exit code: 1234",
    ],
)
def test_ordinary_values_are_shown(value):
    assert hide_secrets(value) == value


@pytest.mark.parametrize(
    "piece",
    [
        "token=",
        "password: a.",
        "secret='",
        "://a:",
        "eyJ",
        "eyJ-",
        "curl ",
        "sk-",
        "cookie:",
        "key",
        "--token -",
        "pin>",
        "INSERT INTO a (pw) VALUES ('",
        ":a",
        *("secret set ", "secret set a='", "echo a|secret set\n", 'secret set "', "token value:", "set a_token "),
    ],
)
def test_a_megabyte_of_near_misses_is_finished(piece):
    """A search whose time grew with the square of the text would not end within the suite's timeout."""
    token = "ghp_" + RANDOM
    assert token not in hide_secrets(piece * (1_000_000 // len(piece)) + "\n" + token)


_TEXTS = st.lists(st.sampled_from(["password", "token", "=", ": ", '"', "\\", " ", "\n", "{", "é", "\ud800", "x1"]))
_JSON = st.recursive(
    _TEXTS.map("".join) | st.integers() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(_TEXTS.map("".join), inner),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(_JSON)
def test_a_secret_is_hidden_among_any_other_values(other):
    value = {"other": other, "password": SECRET, "quoted": [other, f"{other}{SECRET}"]}
    assert SECRET not in json.dumps(Redactor([], value)(value))


_PIECES_OF_SECRETS = [
    *("password=", "api_key: ", "--token ", "curl -u a:", "https://a:", "@b", "INSERT INTO a (pw) VALUES ('", "')"),
    *(
        "ghp_",
        "AKIA",
        "A" * 15,
        "eyJ",
        ".eyJ",
        "sk-",
        "-----BEGIN PRIVATE KEY-----",
        RANDOM,
        " ",
        "\n",
        '"',
        "x" * 3000,
    ),
]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(_PIECES_OF_SECRETS), max_size=20).map("".join), st.integers(1, 200))
def test_searching_a_text_in_pieces_finds_the_same(text, piece):
    whole = secret_shapes.hide(text)
    with (
        mock.patch.object(secret_shapes, "_PIECE", piece + len(text) // 20),
        mock.patch.object(long_texts, "_MAX_SHORT_TEXT", len(text)),
    ):
        assert secret_shapes.hide(text) == whole


def test_what_was_found_in_a_long_text_is_not_taken_for_another_that_is_like_it():
    padding = "word " * 20_000
    for _ in range(2):
        assert hide_secrets(f"{padding}passport={SECRET} {padding}") == f"{padding}passport={SECRET} {padding}"
        assert hide_secrets(f"{SECRET} {padding}password={SECRET}") == f"{HIDDEN} {padding}password={HIDDEN}"
        assert hide_secrets(f"{padding}password={SECRET} {padding}") == f"{padding}password={HIDDEN} {padding}"


def test_a_long_list_is_searched_unless_it_is_exactly_one_that_has_been():
    rows = [{"id": number} for number in range(1500)]
    other = [*rows[:-1], {"password": "hunter2-of-ada"}]
    redact = Redactor((), [rows, json.dumps(other), other, rows])
    assert redact("wrong: hunter2-of-ada") == f"wrong: {HIDDEN}"
    assert redact([other, other]) == [[*rows[:-1], {"password": HIDDEN}]] * 2


def test_a_secrets_name_is_noticed_where_two_pieces_of_a_long_text_meet():
    for offset in range(65_536 - 12, 65_536 + 2):
        assert secret_shapes.may_have_a_name("." * offset + "PASSWORD" + "." * 5000)
