"""Giving verdicts the words and vectors of their prompts, where the log had none or the embedder changed."""

from contextlib import suppress

from memora_cli.errors import ModelError
from memora_cli.recall.query import windows
from memora_cli.store import feedback
from memora_cli.store.feedback import QueryKey
from memora_cli.workspace import Workspace


def index_feedback(workspace: Workspace) -> None:
    """Fill in the keys that judged prompts lack. Without an embedder they get their words alone."""
    db, safety = workspace.db, workspace.settings.recall.safety
    embedder = None
    with suppress(ModelError):
        embedder = workspace.embedder().fingerprint
    if not (prompts := feedback.prompts_without_key(db, embedder)):
        return
    texts = ["".join(windows(prompt, safety.max_query_chars, 1)) for prompt in prompts]
    keys = [QueryKey(tuple(dict.fromkeys(one.words))) for one in workspace.models.analyse(texts)]
    if embedder:
        with suppress(ModelError):
            embedded = zip(keys, workspace.models.embed(texts, query=True), strict=True)
            keys = [key._replace(embedder=embedder, vector=vector) for key, vector in embedded]
    with db.write():
        for prompt, key in zip(prompts, keys, strict=True):
            feedback.fill_key(db, prompt, key)
