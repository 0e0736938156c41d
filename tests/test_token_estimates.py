import pytest

from memora_cli.text.estimate import estimate_tokens

# The highest count among the cl100k_base, o200k_base and DeepSeek tokenisers.
REFERENCE = {
    "Refunds go back to the original card within 120 days of capture.": 15,
    "钱包余额支付的订单，退款一律退回站内钱包，不能转到银行卡。": 31,
    "部署前請先確認資料庫遷移已經完成。": 26,
    "def total(items):\n    return sum(item.price * item.count for item in items)\n": 17,
    '{"id": "9fceb02d0ae598e95dc970b74767f193", "at": "2024-05-31T14:05:00Z"}': 41,
    "重跑 gen-itgc 后正常 🎉": 13,
    "": 0,
}


@pytest.mark.parametrize(("text", "tokens"), REFERENCE.items())
def test_the_estimate_errs_high_but_not_wildly(text, tokens):
    assert tokens <= estimate_tokens(text) <= 1.75 * tokens
