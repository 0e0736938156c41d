"""How a model wants to be used, read from the files that its publisher ships."""

import re

from memora_cli.models.sources import Folder

_MAX_TOKENS = 1024  # attention grows with the square of the length, and long memories are chunked
_SEARCH = "Represent this sentence for searching relevant passages: "
_INSTRUCT = "Instruct: Given a question, retrieve passages that answer it\nQuery: "

# For models whose files don't say: a pattern in the name, the query's prefix and the passage's.
_PREFIXES = (
    (r"e5-.*instruct|qwen3-embedding", _INSTRUCT, ""),
    (r"\be5-", "query: ", "passage: "),
    (r"nomic-embed-text", "search_query: ", "search_document: "),
    (r"embeddinggemma", "task: search result | query: ", "title: none | text: "),
    (r"arctic-embed.*v2", "query: ", ""),
    (r"bge-\w+-en|arctic-embed|mxbai-embed-large", _SEARCH, ""),
    (r"bge-\w+-zh", "为这个句子生成表示以用于检索相关文章：", ""),
)
_POOLINGS = {"cls_token": "cls", "cls": "cls", "mean_tokens": "mean", "mean": "mean", "lasttoken": "last"}


def prefixes(name: str, source: Folder) -> tuple[str, str]:
    """Return what goes before a query, and before a passage."""
    prompts = source.json("config_sentence_transformers.json").get("prompts") or {}
    stated = prompts.get("query") or "", prompts.get("document") or prompts.get("passage") or ""
    return stated if any(stated) else prefixes_by_name(_known_as(name, source))


def prefixes_by_name(name: str) -> tuple[str, str]:
    matching = ((query, text) for pattern, query, text in _PREFIXES if re.search(pattern, name.lower()))
    return next(matching, ("", ""))


def pooling(name: str, source: Folder) -> str:
    stated = source.json("1_Pooling/config.json")
    if not stated:
        return "cls" if re.search(r"bge-|arctic-embed|mxbai-|granite-", _known_as(name, source)) else "mean"
    modes = [key.removeprefix("pooling_mode_") for key, on in stated.items() if on is True]
    modes = [str(stated["pooling_mode"])] if "pooling_mode" in stated else modes
    modes = [mode for mode in modes if mode != "include_prompt"]
    if len(modes) != 1 or modes[0] not in _POOLINGS:
        raise ValueError(f"its pooling ({', '.join(modes)}) is not supported")
    return _POOLINGS[modes[0]]


def has_extra_layers(source: Folder) -> bool:
    """Tell whether sentence-transformers would run more than the encoder, pooling and normalising."""
    kinds = {module["type"].rpartition(".")[2] for module in source.json("modules.json")}
    return not kinds <= {"Transformer", "Pooling", "Normalize"}


def max_tokens(source: Folder) -> int:
    config = source.json("config.json")
    positions = config.get("max_position_embeddings", 512)
    if "roberta" in config.get("model_type", "") or config.get("model_type") == "mpnet":
        positions -= 2  # these count positions from after the padding token's
    stated = source.json("sentence_bert_config.json").get("max_seq_length")
    stated = stated or source.json("tokenizer_config.json").get("model_max_length")
    return int(min(_MAX_TOKENS, positions, stated or positions))


def _known_as(name: str, source: Folder) -> str:
    """Return the model's name without its owner or folder, and the name of what it was exported from."""
    names = name, source.json("config.json").get("_name_or_path") or ""
    return " ".join(re.split(r"[/\\]", each)[-1] for each in names).lower()
