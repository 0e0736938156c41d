import pytest
from hypothesis import given
from hypothesis import strategies as st

from memora_cli.text.secrets import redact

# Put together here, so that no scanner takes this file for a leak.
NOISE = "a1B2c3D4e5F6g7H8i9J0" * 4
KEY = f"-----BEGIN RSA {'PRIVATE'} KEY-----\n{NOISE}\n{NOISE}\n"
SECRETS = {
    "ghp_" + NOISE[:36]: "GitHub token",
    "github_pat_" + NOISE: "GitHub token",
    "glpat-" + NOISE[:20]: "GitLab token",
    "sk-" + NOISE[:48]: "API key",
    "sk-ant-api03-" + NOISE: "API key",
    "sk-or-v1-" + NOISE: "API key",
    "AKIA" + NOISE[:16].upper(): "AWS access key",
    "AIza" + NOISE[:35]: "Google key",
    "xoxb-" + "1234567890-" + NOISE[:24]: "Slack token",
    "sk_live_" + NOISE[:24]: "Stripe key",
    "hf_" + NOISE[:34]: "Hugging Face token",
    f"eyJ{NOISE[:20]}.eyJ{NOISE[:30]}.{NOISE[:43]}": "JSON Web Token",
    KEY + "-----END RSA PRIVATE KEY-----": "private key",
    KEY.strip(): "private key",
}
INNOCENT = [
    "password policy is 12 chars",
    "password: argon2id, never bcrypt",
    "fixed in 9fceb02d0ae598e95dc970b74767f19372d61af8",
    "the task-runner-configuration-for-2024-releases uses sk-learn-compatible-estimators-v2",
    "postgres://app:${DB_PASSWORD}@db/app and postgres://user:password@localhost",
    "http://localhost:8080?mail=a@b.org，见http://localhost:8080，联系a@b.org",
    "git@github.com:acme/pay.git and ssh://git@host:22/repo",
    "a key starts with -----BEGIN PRIVATE KEY----- on its own line",
    "api_key = os.environ['OPENAI_API_KEY']; token = getOAuth2AccessTokenForUser(user)",
    "Send a Bearer token; token: GITHUB_DEPLOY_TOKEN_V2_PROD",
    "password: str\npassword: SecretStr\npassword: Optional[str]\npassword: ${{ secrets.DB_PASS2 }}",
    "password: required\npassword: argon2id\npassword_file: /run/secrets/db1\nsecret: my-secret-v2",
    "password: !vault |\npassword: form.password2.data\ntoken: OAuth2Token",
    "C:\\new\\task-runner-configuration-2024 is 100%20 \x1b[31mred\x1b[0m",
]


@pytest.mark.parametrize(("secret", "kind"), SECRETS.items(), ids=SECRETS.values())
def test_a_credential_is_redacted_and_named(secret, kind):
    assert redact(f"密钥是{secret}，别外传") == ("密钥是[redacted]，别外传", (kind,))


@pytest.mark.parametrize(
    "template",
    [
        "postgres://app:{}@db:5432/app",
        "redis://:p@ss{}@cache",
        "DB_PASSWORD={} make run",
        '{{"password": "{}"}}',
        '"{{\\"password\\": \\"{}\\"}}"',
        "\x1b[36mpassword\x1b[0m=\x1b[1m{}\x1b[0m done",
        "/cb?next=%2Flogin%3Faccess_token%3D{}%26page%3D2",
        "Authorization:%20Bearer%20{}",
        "postgres%3A%2F%2Fapp%3A{}%40db",
        "aws_secret_access_key = {}",
        "curl -H 'Authorization: Bearer {}' localhost",
    ],
)
def test_only_the_secret_part_goes(template):
    assert redact(template.format(NOISE[:40])).text == template.replace("p@ss", "").format("[redacted]")


@pytest.mark.parametrize(
    "before",
    [
        "\\n",
        "\\\\n",
        "\\t",
        "\x1b[1;32m",
        "\\u001b[0m",
        "\\033[31m",
        "^[[31m",
        "[0m",
        "%3D",
        "%253D",
        "\\u003d",
    ],
)
def test_an_escape_in_front_hides_no_credential(before):
    for secret in SECRETS:
        assert redact(f"log{before}{secret}，{before}end").text == f"log{before}[redacted]，{before}end"


@pytest.mark.parametrize(
    "template",
    [
        "db:\n  password: {}\n  port: 5432",
        "POSTGRES_PASSWORD:   {}  # staging",
        "{{user: app, password: {}, port: 1}}",
        "password = {}",
        "the password: {} works",
        "api_key: {}",
        "client_secret: {}\r\n",
        "mysql --password {} shop",
        "数据库密码：{}，别外传",
        "db:\\n  password: {}\\n  port: 5432",
    ],
)
def test_an_unquoted_value_is_redacted(template):
    assert redact(template.format("Xk39dLq02mZp")).text == template.format("[redacted]")


@pytest.mark.parametrize("value", ["hunter22", "P@ssword!", "changeme123"])
def test_a_weak_password_that_ends_its_line_is_redacted(value):
    assert redact(f"password: {value}\nport: 1").text == "password: [redacted]\nport: 1"


@pytest.mark.parametrize("text", INNOCENT)
def test_talk_about_secrets_survives(text):
    assert redact(text) == (text, ())


@given(
    st.lists(
        st.sampled_from([*SECRETS, *INNOCENT, "://u:", "@h", "token=", " ", "\n", "%3D", "\x1b[0m"])
        | st.text()
    )
)
def test_redacting_twice_changes_nothing_more(pieces):
    once = redact("".join(pieces)).text
    assert redact(once) == (once, ())
