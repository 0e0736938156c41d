"""Whether a text says what a passage does. The examples are model-written."""

import pytest

from memora_cli.text.claims import document
from memora_cli.text.passages import split


def says(text, other):
    return all(document(text).quotes(passage) or document(text).says(passage) for passage in split(other))


@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("- Always run `make test` before committing.", "Before you commit, run `make test`."),
        (
            "Use pnpm, not npm, to install the\ndependencies of this project.",
            "Install dependencies with pnpm, never npm.",
        ),
        ("**Do NOT** force-push to main.", "Never force-push to main."),
        ("Never:\n\n- push to main\n- edit lock files", "Don't push to main."),
        (
            "A failed refund callback is retried five times with exponential backoff.",
            "Failed refund callbacks are retried five times, with exponential backoff.",
        ),
        (
            "Migrations must be tested on staging before a release.",
            "Make sure to test migrations on staging before each release.",
        ),
        ("提交代码之前必须先运行单元测试。", "提交代码前，务必先运行单元测试。"),
        ("密钥不要提交到仓库。", "不要把密钥提交到仓库。"),
        ("日志里不能打印手机号。", "禁止在日志里打印手机号。"),
        ("禁止直接推送到 main 分支。", "不要直接推送到 main 分支"),
        (
            "Amounts are stored as integer cents, never as floats.",
            "Store amounts as integer cents and never as floats.",
        ),
        ("Run the linter and the formatter before every commit.", "Run the linter before committing."),
        (
            "**Do NOT use the library for checkout or reset.**\n\nBoth delete ignored\nfolders.",
            "**NEVER use the library's reset or checkout directly** - they delete ignored folders.",
        ),
    ],
)
def test_a_rewording_says_the_same(text, other):
    assert says(text, other)


@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("Retry a failed callback 3 times.", "Retry a failed callback 5 times."),
        ("Retry a failed callback 30 times.", "Retry a failed callback 3 times."),
        ("Retry a failed callback three times.", "Retry a failed callback five times."),
        ("Install dependencies with pnpm.", "Dependencies are installed with yarn."),
        ("Use pnpm, not npm.", "Use npm, not pnpm."),
        ("Never use npm here.", "Use npm here."),
        ("Never:\n\n- push to main", "Push to main."),
        ("Push to main.", "Never:\n\n- push to main"),
        ("Run migrations before deploying.", "Run migrations after deploying."),
        ("Run migrations before deploying.", "Deploy before running migrations."),
        ("Run `mise run test:ci` before committing.", "Run `mise run test` before committing."),
        ("Push with git push --force-with-lease.", "Push with git push --force."),
        ("Deploy from main.", "Deploy from main, except on Fridays."),
        ("Run the tests before committing.", "Skip the tests before committing."),
        ("Run the tests before committing.", "Run the tests and the linter before committing."),
        ("Force pushing is forbidden.", "Force pushing."),
        ("Indent with tabs.\nIn YAML, spaces are used.", "Indent with spaces."),
        ("退款回调重试三次。", "退款回调重试五次。"),
        ("周五可以发布。", "周五不可以发布。"),
        ("安装依赖用 pnpm。", "安装依赖用 yarn。"),
        ("先备份再迁移。", "先迁移再备份。"),
        ("Keep files < 400 lines.", "Keep files > 400 lines."),
        ("On Linux:\n\n- run make", "On Windows:\n\n- run make"),
        ("Copy data from staging to production.", "Copy data from production to staging."),
        ("Use Python 3.12 for scripts.", "Use Python 3.1 for scripts."),
        (
            "Timeouts are 30 s for reads and 60 s for writes.",
            "Timeouts are 60 s for reads and 30 s for writes.",
        ),
        ("Turn caching on in tests.", "Turn caching off in tests."),
        ("Turn caching off in tests.", "Turn caching on in tests."),
        (
            "Never commit secrets, but always commit lock files.",
            "Always commit secrets, but never commit lock files.",
        ),
        ("Don't mock the database in tests.", "Mock the database in tests, don't call it."),
        ("Run the tests.", "Run the tests. Then tag the release."),
        ("Use tabs in Go and spaces in Python.", "Use spaces in Go and tabs in Python."),
        ("Never use npm.", "Never use pnpm."),
        ("Use pnpm for installs, never use npm.", "Never use pnpm for installs."),
        ("Mocks are not allowed in integration tests.", "Mocks are allowed in integration tests."),
        ("Never run migrations on Friday.", "Never run migrations."),
        ("Never run migrations without a backup.", "Never run migrations."),
        ("Tests must be run on CI.", "Tests need not be run on CI."),
    ],
)
def test_another_number_name_or_sense_does_not(text, other):
    assert not says(text, other)
