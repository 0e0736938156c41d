import pytest

from memora_cli.text.estimate import estimate_tokens

ENGLISH = (
    "The migration ran overnight on the replica first. Once the row counts matched, we paused writes "
    "for forty seconds, promoted it, and kept the old primary for a week in case anything surfaced."
)
CHINESE = (
    "数据库迁移先在只读副本上跑了一夜。行数核对一致之后，"
    "我们暂停写入四十秒，把副本提升为主库，旧主库保留一周以防万一。"
)
TYPESCRIPT = """\
export async function retry<T>(task: () => Promise<T>, tries = 3): Promise<T> {
  try {
    return await task();
  } catch (error) {
    if (tries <= 1) throw error;
    return retry(task, tries - 1);
  }
}
"""
SQL = "SELECT user_id, count(*) AS n FROM refunds WHERE at >= '2024-05-01' GROUP BY 1 ORDER BY n DESC;"

# Counted by the tokenisers o200k_base, cl100k_base, Qwen and DeepSeek, in that order.
REFERENCE = {
    "Refunds go back to the original card within 120 days of capture.": (15, 15, 17, 15),
    "钱包余额支付的订单，退款一律退回站内钱包，不能转到银行卡。": (20, 31, 18, 16),
    "部署前請先確認資料庫遷移已經完成。": (14, 26, 12, 12),
    "def total(items):\n    return sum(item.price * item.count for item in items)\n": (17, 17, 17, 17),
    '{"id": "9fceb02d0ae598e95dc970b74767f193", "at": "2024-05-31T14:05:00Z"}': (40, 40, 58, 41),
    "重跑 gen-itgc 后正常 🎉": (9, 13, 11, 11),
    "": (0, 0, 0, 0),
    ENGLISH: (38, 38, 38, 38),
    CHINESE: (47, 66, 40, 37),
    TYPESCRIPT: (61, 61, 61, 64),
    SQL: (30, 30, 34, 31),
}


@pytest.mark.parametrize(("text", "counts"), REFERENCE.items(), ids=range(len(REFERENCE)))
def test_the_estimate_errs_high_but_not_wildly(text, counts):
    assert max(counts) <= estimate_tokens(text) <= 1.75 * max(counts)
