"""How alike the configured embedder finds turns and facts, within a topic and across topics.

The thresholds of topic segmentation sit between the two. The examples are model-written.

    python benchmarks/similarity.py
"""

from collections.abc import Sequence
from itertools import combinations
from statistics import quantiles

from memora_cli import Memora
from memora_cli.memories.similarity import by_meaning

TURNS = [
    (
        "Which database should the order service use?\nPostgreSQL fits: you need transactions.",
        "好，订单服务就用 PostgreSQL 16，不用 MySQL。\n明白，订单服务的数据库定为 PostgreSQL 16。",
    ),
    (
        "下周我要去杭州出差，帮我看看高铁。\n上海到杭州的高铁大约一小时，早上班次很多。",
        "Book a hotel near West Lake too, I prefer quiet rooms.\nI'll look for a quiet hotel in Hangzhou.",
    ),
    (
        "My cat Mochi is allergic to chicken.\nThen choose cat food based on fish or duck.",
        "猫粮以后只买三文鱼的。\n好的，给 Mochi 只买三文鱼猫粮。",
    ),
    (
        "The CI build keeps timing out on the lint step.\nESLint is scanning node_modules.",
        "ok do it\nDone. Lint now takes 20 seconds.",
    ),
    (
        "退款回调为什么重复触发？\n支付网关在五秒内没收到响应就会重试。",
        "那加一个幂等键吧\n已在退款回调里按退款单号做幂等。",
    ),
    (
        "Can you make the login button blue?\nI changed the button colour in login.css.",
        "A bit darker please\nIt is now navy, #1e3a8a.",
    ),
    (
        "How do I rotate the nginx logs?\nUse logrotate with a daily rule and a postrotate reload.",
        "keep two weeks\nSet rotate 14 in the logrotate config.",
    ),
    ("帮我写一份周报\n本周完成了搜索改版，下周计划做性能优化。", "再正式一点\n已改为正式语气的周报。"),
]
FACTS = [
    (
        "The order service uses PostgreSQL 16.",
        "订单服务不使用 MySQL。",
        "The order database needs transactions and JSON columns.",
    ),
    (
        "用户 2026-03-09 去杭州出差。",
        "The user wants a quiet hotel near West Lake.",
        "The user takes the high-speed train to Hangzhou.",
    ),
    ("The user's cat Mochi is allergic to chicken.", "猫粮只买三文鱼的。", "Mochi is three years old."),
    (
        "退款回调按退款单号做幂等。",
        "支付网关五秒无响应会重试。",
        "The refund callback must answer within five seconds.",
    ),
    ("Nginx logs rotate daily.", "Logs are kept for 14 days.", "logrotate reloads nginx after rotating."),
]


def report(memora: Memora, name: str, topics: Sequence[Sequence[str]]) -> None:
    alike = by_meaning(memora.workspace, [text for topic in topics for text in topic])
    threshold = memora.workspace.settings.topic_segmentation.threshold
    within = [alike(*pair) for topic in topics for pair in combinations(topic, 2)]
    across = [alike(a, b) for one, other in combinations(topics, 2) for a in one for b in other]
    for where, values in (("one topic", within), ("two topics", across)):
        low, median, high = quantiles(values)
        together = sum(value >= threshold for value in values)
        print(f"{name}, {where}: {median:.2f} ({low:.2f} to {high:.2f}), {together}/{len(values)} together")


if __name__ == "__main__":
    with Memora() as opened:
        report(opened, "turns", TURNS)
        report(opened, "facts", FACTS)
