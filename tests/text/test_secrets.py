import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memora_cli.text.secrets import redact, redact_ends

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


COMMANDS = """
curl -u admin:PW https://example.test
curl -sSu 'admin:PW' https://example.test
curl -u admin:'PW' https://example.test
curl -H "Authorization: Negotiate PW" https://example.test
curl -X POST -d '{"a": "b; c"}' --user=admin:PW https://example.test
curl -H "Authorization: Token PW" https://example.test
curl -H 'Proxy-Authorization: Basic PW' https://example.test
curl -H 'X-Api-Key: PW' https://example.test
curl -H "PRIVATE-TOKEN: PW" https://example.test
curl -H 'Cookie: sessionid=PW' https://example.test
curl -b 'sid=PW' https://example.test
curl --cookie sid=PW https://example.test
curl 'https://example.test/?user=a&password=PW&page=2'
curl https://example.test/?access_token=PW
git clone https://lin:PW@example.test/a.git
http -a lin:PW example.test
smbclient //files/share -U lin%PW
mysql -u root -pPW shop
docker exec db /usr/bin/mysqldump -uroot -p'PW' shop > dump.sql
mysqladmin -u root password PW
docker login -u lin -p PW registry.test
podman login -p=PW registry.test
helm registry login registry.test -u lin -p "PW"
az login --service-principal -u app -p PW --tenant t
sshpass -p PW ssh -p 2222 lin@host
redis-cli -h cache -p 6379 -a PW ping
redis-cli CONFIG SET requirepass PW
mongosh -u lin -p PW --port 27017
sqlcmd -S db -U sa -P PW
sqlplus scott/PW@orcl
ldapsearch -x -D cn=admin -w PW
zip -r -P PW out.zip .
7z a -pPW out.7z
openssl pkcs12 -in a.p12 -passin pass:PW
keytool -list -storepass PW
ssh-keygen -t ed25519 -N 'PW'
htpasswd -bc .htpasswd lin PW
rabbitmqctl add_user lin PW
aws configure set aws_secret_access_key PW --profile ci
npm config set //registry.test/:_authToken PW
gh secret set DEPLOY --body PW
kubectl create secret generic db --from-literal=username=lin --from-literal=dsn=PW
deploy --token PW --force
deploy --api-key PW
deploy --client-secret=PW
wget --http-password=PW example.test
java -Ddb.password=PW -jar app.jar
run(["deploy", "--token", "PW"])
echo PW | docker login -u lin --password-stdin
printf '%s' "PW" | sudo -S make install
gh auth login --with-token <<< PW
echo PW|sudo -S make install
helm install db chart --set auth.rootPassword=PW,replicas=1
redis-cli AUTH default PW
net user lin PW /add
cargo login PW
poetry config http-basic.private lin PW
requests.get(url, auth=("lin", "PW"))
DB_PASS=PW make run
export PGPASSWORD='PW'; psql
docker run -e MYSQL_PWD=PW -p 80:80 app
ENV API_TOKEN PW
$env:DB_PASS = "PW"
ConvertTo-SecureString "PW" -AsPlainText -Force
Connect-Db -Password PW
Server=db;User Id=sa;Pwd=PW;Encrypt=true
POSTGRES_PASSWORD: PW
{"user": "lin", "dbPassword": "PW"}
api_key = "PW"
os.environ["API_TOKEN"] = "PW"
{"name": "DB_PASSWORD", "value": "PW"}
<password>PW</password>
psql -c "ALTER USER lin WITH PASSWORD 'PW'"
CREATE USER lin IDENTIFIED BY 'PW';
machine example.test login lin password PW
""".strip().splitlines()

HARMLESS = """
mkdir -p build && cp -pr a b && ssh -p 2222 host && git log -p main
docker run -p 80:80 -u 1000:1000 --name mysql -p3306:3306 mysql
docker run --name mongo -p 27017 mongo
mysql -u root -p shop; mkdir -pv out
mysql -P 3306 -p"$DB_PASS" shop
curl -u "$USER:$PASS" -H "Authorization: Bearer $TOKEN" -H "Cookie: sid=${SID}" example.test
deploy --token $(cat token.txt) --password <password> --api-key YOUR_API_KEY --secret=%SECRET%
echo "$TOKEN" | docker login -u lin --password-stdin registry.test
complete(max_tokens=100, token=token, api_key=self.api_key, password=new_password)
llm --max-tokens 4096 --token-file ~/.token --no-password shop
Pass the --token flag, or use --password instead. The password is required.
Authorization: required for every route. Send Authorization: Bearer tokens.
PWD=/home/lin USE_AUTH=true FIRST_PASS=1 BYPASS=cache TOKEN_URL=https://example.test
--- PASS: TestLogin2 (0.00s)
if password == other2 or token != "": sort(key=lambda row: row.id)
{"command": "mysql -u root -p", "description": "then cp -pr"}
{"password": "Enter your password", "credentials": "include", "key": "user_2024"}
gh secret set DEPLOY < token.txt; aws configure set region eu-west-1
The password is wrong! Use password hashing, and --key server.pem.
The vault opens after the login flow. "@types/jsonwebtoken": 9.0.10
""".strip().splitlines()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_password_in_a_command_is_redacted_and_the_rest_stays(command):
    for password in ("hunter22", "swordfish", "S3cr3t!Pa#s_w0rd"):
        given, wanted = (re.sub("PW(?!D)", value, command) for value in (password, "[redacted]"))
        assert redact(given).text == wanted
        assert json.loads(redact(json.dumps({"command": given})).text) == {"command": wanted}


@pytest.mark.parametrize(
    ("template", "password"),
    [
        ("mysql -p'{}' shop", "two words; $more"),
        ('deploy --password "{}" now', 'say \\"hi'),
        ("sshpass -p {} ssh host", "pa\\$\\$\\ word"),
        ("curl -u 'admin:{}' host", "a&b=c;d"),
        ("mysql \\\n  -u root \\\n  -p{} shop", "swordfish"),
        ("deploy --token \\\n  {}", "swordfish"),
        ("sqlcmd -S db `\n  -P {}", "swordfish"),
        ("Cookie: theme={}\nHost: a", "dark; sid=swordfish"),
        ("Cookie: a={}", "$A; sid=swordfish"),
        ("STRIPE_KEY={} npm start", "hunter22"),
        ("**Password:** `{}`", "hunter22"),
        ("Authorization: SSWS {}", "00aB3-x9Zq"),
        ("- name: DB_PASSWORD\n  value: {}\n", "swordfish"),
        ("mysql -u root -p {} shop", "S3cr3tPw"),
        ("the password is {} for now", "hunter22"),
        ("数据库密码是{}，别外传", "hunter22"),
        ("https://blob.test/a?sv=2024&sig={}", NOISE[:40]),
        ("git clone https://{}@example.test/a.git", NOISE[:40]),
    ],
)
def test_quotes_escapes_and_continued_lines_hide_no_password(template, password):
    given, wanted = template.format(password), template.format("[redacted]")
    assert redact(given).text == wanted
    assert json.loads(redact(json.dumps(given, ensure_ascii=False)).text) == wanted


@pytest.mark.parametrize("command", HARMLESS)
def test_a_command_without_a_password_stays(command):
    assert redact(command) == (command, ())
    assert redact(json.dumps(command)).kinds == ()


@pytest.mark.parametrize("limit", range(4, 200, 14))
def test_a_cut_leaves_no_piece_of_a_credential(limit):
    text = f"{'log line ' * 2000}{KEY}-----END RSA PRIVATE KEY----- --token {NOISE[:20]}"
    assert not re.search(r"\d[A-Z]\d", redact_ends(text, limit))
