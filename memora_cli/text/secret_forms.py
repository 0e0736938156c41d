"""The forms that a credential takes: vendors' tokens, named values, and programs' options.

A pattern finds a place where a credential can stand. Its check then tells a credential from a
variable, a placeholder, code or prose. Each repetition is bounded or possessive, so time stays linear.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

Match = re.Match[str]


class Form(NamedTuple):
    kind: str
    keywords: str
    """One of these words is in the lower-cased text wherever the pattern matches."""
    pattern: str
    """Its group `secret` is what goes."""
    is_secret: Callable[[Match], bool] = bool
    within: str | None = None
    """A pattern for the commands that the search is confined to."""


# A value is quoted or bare. Punctuation is part of a bare one unless it ends it or starts the next pair.
_CHARACTER = r"[!#-%(*+\--:=?-\[^_a-{~]"
_BARE = (
    rf"(?:{_CHARACTER}|[&;,|)}}\]<>](?={_CHARACTER})(?![\w .-]{{1,40}}=)|\\{{1,4}}+(?![nrtux\"'/])[ -~])++"
)
_NO_CLOSING_QUOTE = r"(?![\s,:;+)}\]])"
_DOUBLE_QUOTED = rf'(?<="){_NO_CLOSING_QUOTE}(?:[^"\\\n]|\\.)++(?:"\w[^"\\\s]*+){{0,2}}(?=")'
_SINGLE_QUOTED = rf"(?<='){_NO_CLOSING_QUOTE}(?:(?!\"[,}}\]])[^'\n])++(?=')"
_VALUE = rf"(?P<quote>[\"']?+)(?P<secret>{_DOUBLE_QUOTED}|{_SINGLE_QUOTED}|{_BARE})"
_WORD = r"""(?:"[^"\n]{0,200}+"|'[^'\n]{0,200}+'|[^\s"']{1,200}+)"""
_GAP = r"""(?:[ \t]{1,80}+(?!-)|=|["'],\s{0,40}+(?=["'][^-]))"""
"""Between an option and its value, in a shell or in a list of arguments."""

_PLACEHOLDER = (
    r"\$(?:[({]|[A-Z_][A-Z_\d]*\b|[a-z][A-Za-z_]*\b(?!\$)|\d\b)|[<{\[(]|%(?:\w+%|[sdvq(])|#\{|@[\w./-]+\.\w+$"
    r"|[~.]*/[\w.-]+(?:/|$)|[A-Za-z]:\\|\w+://|(?:env|file):|.*(?:\*\*\*|\.\.\.|…)|[\W_]*$"
    r"|[\d.]+:[\d:]+$|\d+\.\d+\.\d+$"
    r"|(?i:your|(?:\w+[_-])?x{3,}$|redacted$)|[A-Z_]*(?:KEY|TOKEN|SECRET|PASS|PASSWORD|PWD|PW)$"
)
"""The start of a variable, a template, a path, a port mapping, a version or a stand-in."""

_ORDINARY_WORDS = """
    true false none null nil undefined yes no on off required optional enabled disabled missing invalid
    expired incorrect hidden empty unset string str boolean number integer object include omit same-origin
    password pass passwd pwd token tokens key value bearer basic header headers scheme
    a an the and or but not to for from with without in into of as at by via if when then than that this
    which is are was be can will must should may does has takes needs requires works instead only
    flag flags option options argument parameter here prompts authentication
"""
_CODE = (
    r"[\w.:]+[(\[<]|[!*&]\w+$|[A-Za-z_]\w*(?:[?!]?\.[A-Za-z_]\w*)+!?$|[A-Z][A-Z\d]*(?:_[A-Z\d]+)+$"
    r"|(?i:argon2|[bs]crypt|sha-?\d|pbkdf2|md5|base64|utf-?8|aes-?\d|scram-|varchar|u?int\d)"
    r"|(?:\w*[_-])?(?:pass(?:word)?|pwd?|secret|token|key)\d?(?:[_-][\w-]+)?$"
    r"|[A-Za-z_]*\d?(?:Password|Secret|Token|Key)[A-Za-z]*$"
)
"""A call, an attribute, a constant, an algorithm, or the name of a variable that holds the secret."""

_RANDOM = r"\d[A-Za-z!@#$%&*]{1,16}+\d|[a-z][A-Z]{2}[a-z][A-Z]|[a-z]\d{1,8}+[a-z]{1,16}+[A-Z\d]|\d[\da-f]{15}"
"""Digits or capitals in the midst of letters, as no name has them."""


def _is_literal(match: Match) -> bool:
    """Accept any value but a placeholder or an ordinary word. This is for places that hold nothing else."""
    value = match["secret"]
    if len(value) < 3 or re.match(_PLACEHOLDER, value, re.ASCII):
        return False
    return value.lower().rstrip(".:") not in _ORDINARY_WORDS.split()


def _is_no_word(match: Match) -> bool:
    """Accept a value with a digit or a symbol in it, unless it is code."""
    value = match["secret"]
    if len(value) < 6 or not _is_literal(match) or not re.search(r"[\d@#$%&*^]|!", value):
        return False
    return not re.match(_CODE, value)


def _is_random(match: Match) -> bool:
    """Accept only a value that looks generated."""
    value = match["secret"]
    return len(value) >= 10 and " " not in value and _is_no_word(match) and bool(re.search(_RANDOM, value))


def _is_in_prose(match: Match) -> bool:
    """Accept a value that has both letters and digits, as no word of a sentence does."""
    return bool(re.search(r"[A-Za-z]\d|\d[A-Za-z]{3}", match["secret"])) and _is_no_word(match)


def _is_header_value(match: Match) -> bool:
    """Accept any literal that ends a quoted header, and elsewhere what is no word."""
    is_quoted = match.string.startswith(("'", '"'), match.end()) and len(match["secret"]) >= 8
    return _is_literal(match) if is_quoted else _is_no_word(match)


def _has_literal_cookie(match: Match) -> bool:
    values = [pair.partition("=")[2] for pair in f"={match['secret']}".split(";")]
    return any(value and not re.match(_PLACEHOLDER, value, re.ASCII) for value in values)


def _is_named_secret(match: Match) -> bool:
    """Judge the value of a name. The more the spelling is a shell's, the less the value needs to show."""
    value, name, sign = match["secret"], match["name"], match["sign"].strip("\"']*")
    is_flag, is_variable = name.startswith("-"), name.isupper() and sign == "="
    is_header = bool(re.match(r"(?i)x-|private-|api-key", name)) and sign.startswith(":")
    if match["vague"]:
        if len(value) >= 16 and _is_random(match):
            return sign == "=" or name not in ("key", "Key")
        is_setting = is_flag or is_variable or is_header or (sign == "=" and not match["quote"])
        return is_setting and len(value) >= 8 and "/" not in value and _is_no_word(match)
    if match["key"] and (len(value) < 6 or " " in value or re.fullmatch(r"\d{1,9}", value)):
        return False
    if is_flag or is_variable or is_header:
        return _is_literal(match) and not re.match(r"[\w.]+[(\[]|(?:process\.env|id=)", value)
    if match["quote"]:
        is_label = re.search(r"(?i)\bpassword\b|密码|^[A-Z]+(?:_[A-Z]+)+$", value)
        return _is_literal(match) and not is_label and not (match["key"] and re.match(_CODE, value))
    following = match.string[match.end() : match.end() + 40]
    ends_line = bool(re.match(r"[ \t\r]*(?:#|\n|\\n|\"|$)", following))
    is_pair = sign == "=" and not re.match(r"\)|,(?![\w.]+=)", following)
    is_yaml = sign.startswith(":") and ends_line and name != "PASS" and (match["password"] or name.isupper())
    if is_pair or is_yaml:
        return len(value) >= 4 and _is_literal(match) and not re.match(_CODE, value)
    if name == "PASS":  # as test runners print it
        return False
    return _is_no_word(match) if match["password"] or ends_line else _is_random(match)


def _at_word_start(words: str) -> str:
    """Return a pattern for any of the words. Looking behind last lets the engine skip to a first letter."""
    return "|".join(rf"{word}(?<![\w-]{word})" for word in map(re.escape, words.split()))


def _token(kind: str, prefixes: str, rest: str) -> Form:
    """Describe a vendor's token by the prefixes that it may have, and the least that follows them."""
    return Form(kind, prefixes.lower(), rf"(?P<secret>(?:{_at_word_start(prefixes)}){rest}[\w-]*+)")


def _in_command(programs: str, lead: str, subcommand: str = "", *, value: str = _VALUE) -> Form:
    """Describe a password that follows `lead` in a command of one of the programs."""
    start = rf"(?:{_at_word_start(programs)})(?<!name mongo)(?:\.exe)?(?=[ \t\"']){subcommand}"
    end_of_json_string = r'"(?:\}|, ?"\w+":)'
    rest = rf"""(?:(?!{end_of_json_string})(?:'[^']{{0,2000}}+'|"[^"]{{0,2000}}+"|\\[^n\n]|[^\\\n;|&`]))*+"""
    return Form("password", programs.lower(), rf"(?<![\w-]){lead}{value}", _is_literal, start + rest)


def _option(programs: str, options: str, subcommand: str = "") -> Form:
    """Describe a password that is an option's value. That of a one-letter option may be attached to it."""
    return _in_command(programs, rf"(?:{'|'.join(options.split())})(?:{_GAP}|(?<=[ \"']-\w))", subcommand)


_PASSWORD_NAME = (
    r"(?i:pass(?:word|wd|phrase|code)|(?<![a-z])(?:pass|pwd?)|(?:ssh|db|pg|store|key|require|root)(?:pass|pwd?)"
    r"|(?:rediscli_|master)auth)|(?<=[a-z])P(?:ass|wd)|密码|口令"
)
_KEY_NAME = (
    r"(?i:token|secret|(?<=-)bearer|(?:api|access|secret|private|account|master|signing|encryption|licen[cs]e|auth|app"
    r"|admin|subscription|role)[_-]?key)|密钥|令牌"
)
_VAGUE_NAME = (
    r"(?i:(?<!public.)(?<!public)(?<!cache.)(?<![a-z])(?:key|pat|sig|auth|creds)|credentials?|signature)"
)
_NAME = (
    rf"(?<![\w-])(?P<name>[\w-]{{0,60}}?(?:(?P<password>{_PASSWORD_NAME})|(?P<key>{_KEY_NAME})"
    rf"|(?P<vague>{_VAGUE_NAME}))(?i:[_-]?(?:\d\d?|prod|production|dev|test|staging|live|base|value|data))?)"
)
_NAME_KEYWORDS = "pass pw token secret key auth -bearer pat= sig cred 密码 口令 密钥 令牌"
_SIGN = (
    r"(?:\*\*)?[\"']?\]?[ \t]{0,40}+"
    r"(?::=|=>|:-(?=\w)|\?=|=(?!=)|(?:：|:(?!:))(?! ?[\"']?[A-Za-z_]{1,40}=[^\s=]))"
)
_KEY_LABEL = r"[A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
_INSIDE_KEY = r"(?:(?!-----)[\s\S])"
_COOKIES = (
    r"[\"']?[\w.-]{1,80}+=(?P<secret>[!#-&(-:<-\[\]-_a-~]++(?:; ?[\w.-]{1,80}+=[!#-&(-:<-\[\]-_a-~]*+)*+)"
)
_USER = r"""["']?[\w.@+$\\{}-]{0,128}+["']?"""
_AFTER_USER = rf"""["']?(?P<secret>(?:[^\s"'\\]|\\[^nrt"'])++(?=["'])|{_BARE})"""
_READS_SECRET = (
    r"[^\n|]{0,200}?(?:--pass[\w-]{0,10}-(?:stdin|fd)|--with-(?:api-key|token)|--token-stdin|\bsudo -k?S"
    r"|\b(?:ch)?passwd\b|\bsecrets? (?:create|set|put|versions)|\blogin\b|\bkinit\b|\bcryptsetup\b)"
)
_MYSQL = "mysql mysqldump mysqladmin mysqlimport mysqlcheck mysqlsh mariadb mariadb-dump mariadb-admin"

FORMS = (
    Form(
        "private key",
        "-----begin",
        rf"(?P<secret>-----BEGIN {_KEY_LABEL}(?={_INSIDE_KEY}{{0,300}}?[A-Za-z0-9+/]{{20}})"
        rf"(?:{_INSIDE_KEY}*+-----END {_KEY_LABEL}|(?:(?:\s|\\n)*+[A-Za-z0-9+/=]{{20,}}+)++))",
    ),
    _token("private key", "AGE-SECRET-KEY-1", r"\w{50}"),
    _token("GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"[^\W_]\w{19}"),
    _token(
        "GitLab token",
        "glpat- gldt- glrt- glptt- glcbt- glft- glffct- glimt- gloas- glsoat- glagent- GR1348941",
        r"[\w-]{20,}+(?:\.\w++)*+",
    ),
    _token("API key", "sk-", r"(?:(?:ant|proj|svcacct|admin)-[\w-]{24}|[^\W_]{20}|or-v1-\w{20})"),
    _token("API key", "sk-", rf"(?=[\w-]{{0,60}}?(?=[^\W_]{{16}})[^\W_]{{0,15}}?(?:{_RANDOM}))"),
    _token("AWS access key", "AKIA ASIA ABIA ACCA", r"[A-Z0-9]{16}\b"),
    _token("Alibaba Cloud key", "LTAI", r"[^\W_]{12}"),
    _token("Tencent Cloud key", "AKID", r"[^\W_]{32}"),
    _token("Google key", "AIza GOCSPX- ya29. 1//0", r"[\w-]{28}"),
    _token("Slack token", "xoxa- xoxb- xoxc- xoxe- xoxo- xoxp- xoxr- xoxs- xapp-", r"\d[\w-]{9}"),
    _token("Stripe key", "sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_ whsec_", r"[^\W_]{16}"),
    _token("Hugging Face token", "hf_ api_org_", r"[^\W_]{30}"),
    _token("npm token", "npm_", r"[^\W_]{30}"),
    _token("PyPI token", "pypi-AgE", r"[\w-]{30}"),
    _token("SendGrid key", "SG.", r"[\w-]{22}\.[\w-]{30}"),
    _token("JSON Web Token", "eyJ", r"[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8}"),
    _token(
        "API key",
        "gsk_ xai- pplx- r8_ dapi dop_v1_ doo_v1_ dor_v1_ dp.pt. dp.st. lin_api_ ntn_ pul- pnu_ rubygems_ "
        "shpat_ shpca_ shppa_ shpss_ sntryu_ glsa_ sgp_ sbp_ xkeysib- rdme_ AKCp cmVmd CLOJARS_ EZAK p8e-",
        r"[^\W_]{32}",
    ),
    _token(
        "API key",
        "hvs. hvb. ops_eyJ sntrys_ glc_ eyJrIjoi ABSK bedrock-api-key- fo1_ fm2_ HRKU- PMAK- ATATT3 sha256~ "
        "pscale_tkn_ pscale_pw_ pscale_oauth_ sq0atp- sq0csp- sb_secret_ dckr_pat_ "
        "tskey- nvapi- tvly- dt0c01.",
        r"(?=[\w+/.-]{0,40}\d)[\w+/=-]{22,}+(?:\.[\w-]{20,}+)?",
    ),
    Form("API key", ".atlasv1.", r"\b(?P<secret>\w{14}\.atlasv1\.[\w=-]{60,}+)"),
    Form("Azure secret", "q~", r"(?<![\w~.-])(?P<secret>[\w~.]{3}\dQ~[\w~.-]{31,34})"),
    Form("Telegram token", ":aa", r"(?<!\d)\d{8,12}:(?P<secret>AA[\w-]{32,}+)"),
    Form(
        "webhook",
        "hook",
        r"(?:hooks\.slack\.com/\w{1,20}|discord(?:app)?\.com/api/webhooks|office\.com/webhookb2|/bot/v2/hook)"
        r"/(?P<secret>[\w/@-]{24,}+)",
    ),
    Form(
        "password in a URL",
        "@",
        r"://[\w.%+@~${}-]{0,128}+:(?!\d{1,5}[?#,;)\"'])(?P<secret>[!#-.0-\[\]-~]{1,256})@(?=[\w\[$])",
        _is_literal,
    ),
    Form("password in a URL", "@", r"https?://(?P<secret>[\w-]{20,}+)(?::[\w-]{0,20})?@", _is_random),
    Form("password in a URL", "@tcp(", r"\w:(?P<secret>[!#-9;-~]{1,128})@tcp\(", _is_literal),
    Form(
        "authorization header",
        "authorization",
        rf"(?i:authorization[\"']?\]? ?[:=,] ?[\"']?(?:bearer|basic|token|bot|api-?key|key) ){_VALUE}",
        _is_literal,
    ),
    Form(
        "authorization header",
        "authorization",
        rf"(?i:authorization)[\"']?\]? ?[:=] ?[\"']?(?:[A-Za-z][\w-]{{1,30}}+ (?=\w))?(?P<secret>{_BARE})",
        _is_header_value,
    ),
    Form("authorization header", "bearer", r"(?i:\bbearer) (?P<secret>[\w+/=.~-]{16,}+)", _is_random),
    Form("authorization header", "digest", r"\bresponse=\"?(?P<secret>[\da-f]{32,}+)"),
    Form("cookie", "cookie", rf"(?i:cookie)(?:[\"']? ?[:=] ?|(?<=--cookie) ){_COOKIES}", _has_literal_cookie),
    _in_command("curl", rf"-[a-zA-Z]{{0,6}}b{_GAP}?", value=_COOKIES)._replace(
        kind="cookie", is_secret=_has_literal_cookie
    ),
    # NAME=value, name: value and their kin in shells, URLs, headers, settings and code.
    Form(
        "secret value",
        _NAME_KEYWORDS,
        rf"(?<![\w-])(?=[\w-]{{0,80}}+(?:[密口令]|{_SIGN})){_NAME}"
        rf"(?P<sign>{_SIGN}(?:\*\*)?(?:(?<![\w\"']=)[ \t]{{0,40}}+| (?=[\"']))?)(?:(?<= )`)?{_VALUE}",
        _is_named_secret,
    ),
    # --name value
    Form(
        "secret value",
        _NAME_KEYWORDS,
        rf"(?=--?\w)(?!--?(?:no|ask|with|use|show|prompt)-){_NAME}(?P<sign>{_GAP}){_VALUE}",
        _is_named_secret,
    ),
    # aws configure set NAME value, and others that set a name without a sign.
    Form(
        "secret value",
        "config set env",
        r"(?:\b(?i:config(?:ure)? set)|\bgit config|\bsecrets? set|\bsetx|\bsetenv|\bset(?= -)|\bENV)"
        rf"(?: --?[\w-]{{1,20}}+){{0,3}} [\"']?[^\s=]{{0,120}}?"
        rf"(?:{_PASSWORD_NAME}|{_KEY_NAME}|_auth)[\"']? +(?!-){_VALUE}",
        _is_literal,
    ),
    # A name and its value as two fields, as in Kubernetes, or as an XML element.
    Form(
        "secret value",
        "value </",
        rf"(?:{_PASSWORD_NAME}|{_KEY_NAME})(?:[\"']?,?\s{{1,40}}+[\"']?(?i:value)[\"']? ?[:=] ?"
        r"|>(?=[^<\s]{1,200}</))[\"']?(?P<secret>[!#-&(-;=?-\[\]-~]++)",
        _is_literal,
    ),
    Form(
        "password",
        "password 密码",
        rf"(?:(?i:password) (?:is |was |to )?|密码[是为]? ?)`?{_VALUE}",
        _is_in_prose,
    ),
    Form("secret value", "token key secret", rf"(?i:token|api key|secret) is `?{_VALUE}", _is_random),
    Form("password", "auth", rf"(?:auth=|BasicAuth)\({_WORD}, ?(?=[\"']){_VALUE}", _is_literal),
    Form("password", "login", rf"\bmachine \S{{1,80}}+\s+login \S{{1,80}}+\s+password {_VALUE}", _is_literal),
    Form(
        "password",
        "identified password",
        rf"(?:(?i:identified (?:with \w{{1,40}} )?by|(?:with|login|encrypted) password)|PASSWORD)"
        rf" (?=['\"]){_VALUE}",
        _is_literal,
    ),
    Form(
        "password",
        "echo printf",
        rf"\b(?:echo(?: -[ne]+)?|printf(?: [\"']?%s(?:\\+n|\n)?[\"']?)?) [\"']?"
        r"(?P<secret>(?<=\")[^\"\n]{1,200}+|(?<=')[^'\n]{1,200}+|[^\s|\"']{1,200}+)[\"']? *+"
        rf"\|(?!\|)(?={_READS_SECRET})",
        _is_literal,
    ),
    Form("password", "<<<", rf"(?:-stdin|--with-token|sudo -S)[^\n<|;]{{0,200}}+<<< ?{_VALUE}", _is_literal),
    _in_command("curl", rf"(?:-[a-zA-Z]{{0,6}}[uU]|--(?:proxy-)?user){_GAP}?{_USER}:", value=_AFTER_USER),
    _in_command("curl", rf"(?:-u|--user){_GAP}[\"']?", value=r"(?P<secret>[\w-]{16,}+):(?![\w$])"),
    _in_command("http https xh", rf"(?:-a|--auth){_GAP}{_USER}:", value=_AFTER_USER),
    _in_command("lftp smbclient rpcclient", rf"-[uU]{_GAP}?{_USER}[,%]", value=_AFTER_USER),
    _in_command("skopeo podman buildah", rf"--(?:\w+-)?creds{_GAP}{_USER}:", value=_AFTER_USER),
    _in_command("sqlplus expdp impdp rman", r"\w{1,40}/", value=r"(?P<secret>[!#-&(-.0-?A-~]++)(?=@| as |$)"),
    _in_command(_MYSQL, "-p"),
    # With a space, MySQL takes it for the database, so only what is no name goes.
    _in_command(_MYSQL, r"-p +(?![a-z_]+\d*\b(?![!@#$%]))(?!-)")._replace(is_secret=_is_no_word),
    _in_command("7z 7za 7zz rar unrar", "-h?p"),
    _in_command("sshpass", rf"sshpass(?: -[vd]\w*)? -p{_GAP}?"),
    _in_command("openssl", "pass:"),
    _in_command("htpasswd", rf"-\w{{0,6}}b\w{{0,6}}(?: {_WORD}){{1,6}} (?={_WORD}(?: *$| >|\"))"),
    _in_command("rabbitmqctl", rf"(?:add_user|change_password|authenticate_user) {_WORD} "),
    _in_command("mysqladmin", "password (?!-)"),
    _in_command("redis-cli valkey-cli", rf"(?i:auth) (?:{_WORD} (?=\S+ *$))?"),
    _in_command("net", rf"(?:/user:\S+|user {_WORD}) (?!/)", " use"),
    _in_command("xfreerdp", "/p:"),
    _in_command("cargo", "cargo login (?!-)", " login"),
    _in_command("poetry", rf"(?:pypi-token\.\S+|http-basic\.\S+ {_WORD}) ", " config"),
    _in_command("fly flyctl supabase", r"[A-Z][A-Z\d_]*+=", " secrets set"),
    _in_command("openssl", r"passwd(?: -salt \S+| -\w+){0,3}+ ", " passwd"),
    _in_command("curl", rf"(?:-E|--cert){_GAP}[\"']?[\w./-]{{2,200}}+:", value=_AFTER_USER),
    _in_command("vault", r"vault login (?![\w-]+=|-)", " login"),
    _in_command("ngrok", "(?:add-)?authtoken "),
    _in_command("mc", rf"alias set {_WORD} {_WORD} {_WORD} "),
    _in_command("ConvertTo-SecureString", r"(?:ConvertTo-SecureString|-String) (?!-)"),
    _in_command(
        "kubectl oc", r"--from-literal[= ][\"']?(?![\w-]*(?i:user|name|host|port))[\w.-]+=", " .{0,80}?secret"
    ),
    _option(
        "docker podman nerdctl buildah helm oras skopeo crane az oc cf", "-p", r"(?: \S{1,80}){0,2}? login\b"
    ),
    _option("mongo mongosh mongodump mongorestore mongoexport mongoimport cqlsh cypher-shell", "-p"),
    _option("twine useradd usermod", "-p"),
    _option("sqlcmd bcp osql isql zip unzip mosquitto_pub mosquitto_sub ipmitool", "-P"),
    _option("redis-cli valkey-cli redis-benchmark", "-a"),
    _option("ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami ldappasswd", "-w"),
    _option("openssl", "-k -K", r" (?:enc|aes)"),
    _option("ssh-keygen", "-N -P"),
    _option("plink pscp psftp", "-pw"),
    _option("security", "-w -p -P", r" (?:add-\w+-password|\w+-keychain|import)"),
    _option("gh", "-b --body", " secret set"),
    _option("az aws", "--value --secret-string", r" (?:keyvault secret|secretsmanager|ssm put-parameter)"),
    _option("nuget", "-k", " push"),
)
