import json
import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.llm_server import Fault, Raw, Slow
from helpers.model_fixtures import MEMORA, TINY, models_of
from helpers.model_hub import COMMIT, WIDTH, bert_files, onnx_files, write_files

from memora_cli import Memora, ModelError
from memora_cli.errors import ModelLate
from memora_cli.models.sources import REVISIONS
from memora_cli.settings.models import DEFAULT_EMBEDDER


def vectors(models, *texts, query=False):
    return np.array([np.frombuffer(vector, "<f4") for vector in models.embed(texts, query=query)])


def embedder_folder():
    return models_of().installed()[0].path


def test_first_use_downloads_with_progress_and_later_use_asks_nobody(hub):
    reported = []
    with Memora(progress=lambda *step: reported.append(step)) as memora:
        memora.add("We use pnpm.")
        assert memora.notices == []
    size = len(hub.models[TINY]["model.safetensors"])
    assert ("Downloading model.safetensors", size, size) in reported
    assert ("Preparing the model", 1, 1) in reported

    hub.requests.clear()
    assert vectors(models_of(), "anything").shape == (1, WIDTH)
    assert hub.requests == []
    assert [path for path in embedder_folder().parent.iterdir() if path.is_dir()] == [embedder_folder()]


def test_pull_and_list_say_what_is_ready(hub, cli):
    assert [model["ready"] for model in cli.json("model", "list")] == [False, False]
    assert hub.requests == []
    assert f"{TINY} is ready" in cli("model", "pull").out
    listed = cli.json("model", "list", "--set", "embedding.model=team/other")
    assert [(model["name"], model["ready"]) for model in listed if model["role"] == "embedder"] == [
        ("team/other", False),
        (TINY, True),
    ]
    assert "No worker is running" in cli("model", "unload").out


def test_a_mirror_gives_a_default_model_only_at_its_pinned_revision(hub, monkeypatch):
    hub.models[DEFAULT_EMBEDDER] = bert_files()
    with pytest.raises(ModelError, match="no such model or revision"):
        models_of(embedding__model=DEFAULT_EMBEDDER).pull()
    assert "/revision/d0638e6" in hub.requests[-1][1]
    assert hub.downloads("model.safetensors") == 0

    monkeypatch.setitem(REVISIONS, DEFAULT_EMBEDDER, COMMIT)
    assert models_of(embedding__model=DEFAULT_EMBEDDER).pull().ready


def test_large_files_come_from_the_mirror_and_not_through_xet(hub, monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_XET", raising=False)
    code = "import memora_cli.models.prepare, huggingface_hub.constants as hub; print(hub.HF_HUB_DISABLE_XET)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True\n"


def test_a_failed_download_names_the_ways_out_and_loses_no_memory(hub, cli):
    files = hub.models.pop(TINY)
    error = cli("model", "pull", code=3).err
    assert all(words in error for words in (TINY, "HTTP 404", "HF_ENDPOINT", "local folder"))
    assert "word search only" in cli("add", "Deploys go through ArgoCD.", "--uri", "team://deploy").err
    assert cli.shown("team://deploy") == ["team://deploy"]
    cli("recall", "ArgoCD", "--require-model", code=3)

    hub.models[TINY] = files
    assert cli.json("recall", "ArgoCD", "--require-model")["notices"] == []


def test_a_failed_download_is_not_tried_again_for_every_text(hub):
    hub.models.clear()
    models = models_of()
    for _ in range(3):
        with pytest.raises(ModelError, match="could not download"):
            models.embed(["a text"])
    assert len(hub.requests) == 1


def test_an_impatient_caller_never_downloads(hub):
    with pytest.raises(ModelError, match="memora model pull"):
        models_of(patient=False).embed(["a text"])
    assert hub.requests == []


def test_a_killed_download_leaves_no_model_and_the_next_one_completes(hub):
    hub.flowing.clear()
    with subprocess.Popen([*MEMORA, "model", "pull"]) as process:
        assert hub.weights_asked_for.wait(60)
        process.kill()
    hub.flowing.set()
    assert not models_of().installed()[0].ready
    assert models_of().pull().ready
    assert hub.downloads("tokenizer.json") == 1
    assert [path for path in embedder_folder().parent.iterdir() if path.is_dir()] == [embedder_folder()]


def test_ctrl_c_during_preparation_leaves_no_model(hub):
    def interrupt(task, done, total):
        if task == "Preparing the model":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Memora(progress=interrupt).upkeep.pull_model()
    assert not embedder_folder().exists()
    assert models_of().pull().ready
    assert hub.downloads("model.safetensors") == 1


def test_two_pulls_at_once_download_once(hub):
    def let_the_first_go_on(task, done, total):
        if task.startswith("Waiting for another"):
            hub.flowing.set()

    hub.flowing.clear()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(models_of().pull)
        assert hub.weights_asked_for.wait(60)
        assert Memora(progress=let_the_first_go_on).upkeep.pull_model() == first.result()
    assert hub.flowing.is_set()
    assert hub.downloads("model.safetensors") == 1


@pytest.mark.parametrize("name", ["model.onnx", "tokenizer.json", "manifest.json"])
@pytest.mark.parametrize("damage", [os.remove, lambda file: os.truncate(file, 9)], ids=["gone", "cut"])
def test_a_damaged_cache_is_repaired_on_use(hub, name, damage):
    before = models_of().embed(["a text"]), models_of().fingerprint()
    damage(embedder_folder() / name)
    assert (models_of().embed(["a text"]), models_of().fingerprint()) == before
    assert hub.downloads("model.safetensors") == 2


def test_pull_finds_silent_damage_and_the_loaded_model_is_replaced(hub):
    models_of().pull()
    graph = embedder_folder() / "model.onnx"
    whole, times = graph.read_bytes(), graph.stat()
    graph.write_bytes(whole.replace(struct.pack("<f", -1e9), struct.pack("<f", 1e9)))  # attends to padding
    os.utime(graph, ns=(times.st_atime_ns, times.st_mtime_ns))
    damaged = models_of().embed(["ab", "abc"])

    models_of().pull()
    assert graph.read_bytes() == whole
    assert models_of().embed(["ab", "abc"]) != damaged


def test_a_copied_cache_is_not_downloaded_again(hub):
    models_of().pull()
    for file in embedder_folder().iterdir():
        os.utime(file, (1, 1))
    hub.requests.clear()
    assert models_of(patient=False).embed(["a text"])
    assert hub.requests == []


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model.safetensors": b"<html>Sign in</html>"}, "header"),
        ({"tokenizer.json": None}, "no tokenizer.json"),
        ({"config.json": b'{"model_type": "t5"}'}, "no weights that memora can read"),
        ({"modules.json": b'[{"type": "sentence_transformers.models.Dense"}]'}, "layers after its pooling"),
        ({"1_Pooling/config.json": b'{"pooling_mode_max_tokens": true}'}, "max_tokens"),
    ],
)
def test_a_model_that_cannot_serve_is_refused_with_the_reason(hub, cli, changes, cause):
    hub.models[TINY] = {name: file for name, file in (bert_files() | changes).items() if file}
    error = cli("model", "pull", code=3).err
    assert cause in error
    assert "embedding.model takes" in error
    assert not embedder_folder().exists()


def test_a_cache_that_cannot_be_written_is_named(hub, cli, tmp_path):
    (tmp_path / "cache").write_text("a file in the way")
    assert "MEMORA_CACHE" in cli("model", "pull", code=3).err


def test_a_hub_repository_with_onnx_is_mean_pooled_from_its_full_graph(hub):
    hub.models[TINY] = onnx_files() | {"onnx/model_quantized.onnx": b"never fetched"}
    one, reordered, other = vectors(models_of(), "a b c", "c b a", "x y z")
    assert one @ reordered == pytest.approx(1, abs=1e-5)
    assert one @ other < 0.9
    assert hub.downloads("model_quantized.onnx") == 0


def test_a_fastembed_model_comes_from_fastembeds_repository(hub):
    hub.models = {"Qdrant/all-MiniLM-L6-v2-onnx": onnx_files("model.onnx"), TINY: onnx_files()}
    by_fastembed = vectors(models_of(embedding__model="sentence-transformers/all-MiniLM-L6-v2"), "a b", "c")
    assert by_fastembed == pytest.approx(vectors(models_of(), "a b", "c"), abs=1e-5)


def test_a_local_folder_needs_no_hub_and_new_weights_in_it_are_noticed(hub, tmp_path):
    folder = write_files(tmp_path / "我的 model", bert_files())
    local = models_of(embedding__model="./我的 model")
    fingerprint = local.fingerprint()
    assert hub.requests == []
    assert fingerprint == models_of().fingerprint()

    write_files(folder, bert_files(seed=1))
    assert local.fingerprint() != fingerprint
    assert local.embed(["a text"]) != models_of().embed(["a text"])


def test_a_missing_folder_is_an_error(hub, cli):
    assert "no such folder" in cli("model", "pull", "--set", "embedding.model=./nowhere", code=3).err


def test_the_prefixes_that_a_model_states_are_used(hub):
    prompts = json.dumps({"prompts": {"query": "q: ", "document": "d: "}}).encode()
    hub.models["team/prefixed"] = bert_files() | {"config_sentence_transformers.json": prompts}
    prefixed, plain = models_of(embedding__model="team/prefixed"), models_of()
    assert prefixed.embed(["text"], query=True) == plain.embed(["q: text"])
    assert prefixed.embed(["text"]) == plain.embed(["d: text"])
    assert prefixed.fingerprint() != plain.fingerprint()


def test_the_reranker_is_downloaded_only_when_asked_for(hub, cli, monkeypatch):
    hub.models["team/judge"] = bert_files(scores=True)
    monkeypatch.setenv("MEMORA_RERANKER__MODEL", "team/judge")
    with pytest.raises(ModelError, match="memora model pull --reranker"):
        models_of().rerank("why", ["because"])
    assert hub.requests == []

    cli("model", "pull", "--reranker")
    first, second, again = models_of().rerank("why", ["because", "no", "because"])
    assert first == again != second


def test_an_embedder_is_refused_as_the_reranker(hub, cli):
    hub.models[TINY] = onnx_files()
    assert "one score" in cli("model", "pull", "--reranker", "--set", f"reranker.model={TINY}", code=3).err


@pytest.fixture
def endpoint(llm, monkeypatch):
    for key, value in {"PROVIDER": "openai", "BASE_URL": llm.url, "MODEL": "served"}.items():
        monkeypatch.setenv(f"MEMORA_EMBEDDING__{key}", value)
    return llm


def test_an_endpoint_gets_each_text_once_and_its_vectors_keep_their_order(endpoint):
    texts = [f"note number {n}" for n in range(40)]
    found = vectors(models_of(), *texts, texts[0])
    expected = np.array([endpoint.vector(text) for text in [*texts, texts[0]]])
    assert found == pytest.approx(expected / np.linalg.norm(expected, axis=1, keepdims=True), abs=1e-6)
    assert [len(request.body["input"]) for request in endpoint.embedding_requests] == [32, 8]


def test_an_endpoint_serves_add_and_recall_and_sees_no_secret(endpoint, cli, monkeypatch):
    monkeypatch.setenv("MEMORA_EMBEDDING__API_KEY_ENV", "THE_KEY")
    monkeypatch.setenv("THE_KEY", "key-of-the-test")
    token = "ghp_" + "a1B2" * 9
    cli("add", f"Release with the token {token}", "--keep-secrets", "--uri", "team://release")
    [candidate] = cli.json("recall", "release token", "--require-model")["candidates"]
    assert "semantic" in candidate["stages"]
    assert token not in str([request.body for request in endpoint.embedding_requests])
    assert endpoint.embedding_requests[0].headers["Authorization"] == "Bearer key-of-the-test"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (Fault(401), "embedding.api_key_env"),
        (Raw('{"data": []}'), "a vector for each text"),
        (Raw('{"data": [{"embedding": [0, 0]}]}'), "a vector for each text"),
        (Raw("<html>"), "a vector for each text"),
        (Raw('{"error": "no such model"}'), "no such model"),
    ],
)
def test_an_endpoints_fault_is_explained(endpoint, cli, script, message):
    endpoint.reply_to_embeddings(script)
    assert message in cli("model", "pull", code=3).err


def test_a_slow_endpoint_is_late(endpoint):
    endpoint.reply_to_embeddings(Slow(60))
    with pytest.raises(ModelLate):
        models_of().embed(["a text"], timeout=0.1)
