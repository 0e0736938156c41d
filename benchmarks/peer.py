"""MemPalace 3.11 in an environment and a home of its own, to be timed beside memora."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

_FILES = "config.json onnx/model.onnx special_tokens_map.json tokenizer_config.json tokenizer.json vocab.txt"
_FILL = """
import json, sys
from mempalace.palace import get_collection
rows = [json.loads(line) for line in open(sys.argv[2], encoding="utf-8")]
drawers = get_collection(sys.argv[1])
for start in range(0, len(rows), 500):
    part = rows[start : start + 500]
    places = [{"wing": "bench", "room": "all", "source_file": row["uri"]} for row in part]
    ids, texts = [row["uri"] for row in part], [row["content"] for row in part]
    drawers.upsert(ids=ids, documents=texts, metadatas=places)
"""


def search_command(folder: Path, memories: Path) -> tuple[list[object], dict[str, str]]:
    """The command that searches these memories for one more argument, and its environment."""
    venv, palace = folder / "venv", folder / "palace"
    environment = os.environ | {"HOME": str(folder), "ANONYMIZED_TELEMETRY": "False"}
    if not (venv / "bin" / "mempalace").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run(
            [venv / "bin" / "pip", "install", "-q", "mempalace==3.11.*", "tokenizers<1"], check=True
        )
    if not palace.exists():
        # Its default model, from the hub that memora uses rather than from Chroma's own bucket.
        model = folder / ".cache" / "chroma" / "onnx_models" / "all-MiniLM-L6-v2" / "onnx"
        model.mkdir(parents=True, exist_ok=True)
        for name in _FILES.split():
            shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name, cache_dir=folder / "hub"), model)
        subprocess.run([venv / "bin" / "python", "-c", _FILL, palace, memories], env=environment, check=True)
    return [venv / "bin" / "mempalace", "--palace", palace, "search"], environment
