from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from threading import Thread

import polars as pl
import pytest
from huggingface_hub import constants
from studies import read_jsonl, write_jsonl

from personascope import UserError
from personascope.assets.entropy.questions import index_questions, read_questions
from personascope.presets import get_default_data_path

COMMIT, FILE = "ab" * 20, "ARC-Challenge/test-00000-of-00001.parquet"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A fake Hub on the loopback interface, which serves the starter questions at ARC's path."""
    parquet = BytesIO()
    pl.DataFrame(read_jsonl(get_default_data_path("questions.jsonl"))).write_parquet(parquet)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            exists = self.path == f"/datasets/allenai/ai2_arc/resolve/{COMMIT}/{FILE}"
            self.send_response(200 if exists else 404)
            headers = (
                {"ETag": "1", "Content-Length": parquet.tell()}
                if exists
                else {"X-Error-Code": "EntryNotFound"}
            )
            for name, value in {"X-Repo-Commit": COMMIT, **headers}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(parquet.getvalue())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        base_url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", base_url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"hf://datasets/allenai/ai2_arc@{COMMIT}/"
        server.shutdown()


def test_questions_are_downloaded_from_the_hub(hub, study_directory):
    write_jsonl(
        study_directory.path / "r.jsonl", [{"question_id": "test-01", "style": "generic", "text": "Hm."}]
    )
    study_directory.write(f"entropy:\n  rationales: r.jsonl\n  questions: {hub}{FILE}").run()
    assert study_directory.load("questions").equals(read_questions(get_default_data_path("questions.jsonl")))
    with pytest.raises(UserError, match=r"Cannot download gone\.parquet from the Hub"):
        read_questions(f"{hub}gone.parquet")


def test_shuffle_moves_every_option_and_the_answer():
    for question in index_questions(read_questions(get_default_data_path("questions.jsonl"))).values():
        shuffled, new_labels = question.shuffle_options()
        assert shuffled.labels == question.labels
        assert all(
            old != new and shuffled.get_option(new) == question.get_option(old)
            for old, new in new_labels.items()
        )
        assert shuffled.get_option(shuffled.answer) == question.get_option(question.answer)


@pytest.mark.parametrize(
    ("labels", "key", "message"),
    [
        (["A", "A"], "A", "a distinct label"),
        (["A"], "A", "a distinct label"),
        (["A", "B"], "C", "not among the labels"),
    ],
)
def test_question_with_invalid_labels_is_rejected(tmp_path, labels, key, message):
    record = {
        "id": "q",
        "question": "Why?",
        "choices": {"text": ["x", "y"], "label": labels},
        "answerKey": key,
    }
    with pytest.raises(UserError, match=f"row 1: .*{message}"):
        read_questions(write_jsonl(tmp_path / "q.jsonl", [record]))
