"""How long a warm prompt hook takes, beside an interpreter that only imports Typer and Rich.

python benchmarks/hook.py [MEMORIES.jsonl [PROMPTS.jsonl]]

Each prompt goes through a real `memora hook prompt` process, and a fault in any ends the run.
The target is a ratio of at most 1.25.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median, quantiles

from timing import BASELINE, MEMORA, timed

EXAMPLES = Path(__file__).parents[1] / "examples" / "memories.jsonl"
PROMPTS = (
    "How should a failed refund callback be retried?",
    "数据库迁移上线前要注意什么",
    "fix the tests",
) * 20
TARGET = 1.25


def main() -> None:
    memories = sys.argv[1] if sys.argv[1:] else EXAMPLES
    lines = Path(sys.argv[2]).read_bytes().splitlines() if sys.argv[2:] else []
    prompts = [json.loads(line)["prompt"] for line in lines] or PROMPTS
    hooks, baselines, blocks = [], [], 0
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(MEMORA_HOME=home, MEMORA_WORKER__ENABLED="true")
        timed(MEMORA, "import", memories)
        timed(MEMORA, "recall", "预热 warm up", "--no-log")
        for number, prompt in enumerate(prompts):  # in turns, so that both meet the same load
            event = json.dumps({"session_id": str(number), "cwd": str(Path.cwd()), "prompt": prompt})
            took, output = timed(MEMORA, "hook", "prompt", "--channel", "bench", stdin=event)
            hooks.append(took)
            blocks += bool(output and json.loads(output)["hookSpecificOutput"]["additionalContext"])
            baselines.append(timed(*BASELINE)[0])
    print(f"{len(prompts)} prompts, {blocks} given a block, no fault")
    print(f"hook        median {median(hooks):.0f} ms, 95th percentile {quantiles(hooks, n=20)[-1]:.0f} ms")
    print(f"baseline    median {median(baselines):.0f} ms")
    print(f"ratio       {median(hooks) / median(baselines):.2f} (target {TARGET})")


if __name__ == "__main__":
    main()
