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
        "aws_secret_access_key = {}",
        "curl -H 'Authorization: Bearer {}' localhost",
    ],
)
def test_only_the_secret_part_goes(template):
    assert redact(template.format(NOISE[:40])).text == template.replace("p@ss", "").format("[redacted]")


@pytest.mark.parametrize("text", INNOCENT)
def test_talk_about_secrets_survives(text):
    assert redact(text) == (text, ())


@given(st.lists(st.sampled_from([*SECRETS, *INNOCENT, "://u:", "@h", "token=", " ", "\n"]) | st.text()))
def test_redacting_twice_changes_nothing_more(pieces):
    once = redact("".join(pieces)).text
    assert redact(once) == (once, ())
