import json

import numpy as np
import polars as pl
import pytest
from fake_endpoint import FakeCompletion, FakeEndpoint, format_rating
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from studies import read_jsonl, write_jsonl

from personascope import CaveatWarning
from personascope.assets.profiling.heads import (
    compute_held_out_agreement,
    fit_head,
    list_weak_dimensions,
    select_training_indices,
)
from personascope.assets.profiling.rubric import Rubric
from personascope.presets import get_default_data_path

TWO_DIMENSIONS = {"dimensions": {name: {"low": "little", "high": "much"} for name in ("cheer", "luck")}}


def test_heads_hold_out_disjoint_folds_and_single_head_holds_out_none():
    held_out = [
        set(range(100)) - set(select_training_indices(100, {"head": head, "count": 3})) for head in range(3)
    ]
    assert sorted(row for fold in held_out for row in fold) == list(range(100))
    assert sorted(map(len, held_out)) == [33, 33, 34]
    assert select_training_indices(100, {"head": 0, "count": 1}).tolist() == list(range(100))


def test_head_recovers_linear_function_of_unscaled_features():
    generator = np.random.default_rng(0)
    latents = generator.uniform(-1, 1, (2000, 4))
    features, scores = latents * [0.01, 1, 100, 1] + [0, 50, -7, 0], 5.5 + latents[:, :3] * [4, -2, 1]
    head = fit_head(features[:1500], scores[:1500])
    assert np.abs(head.predict_scores(features[1500:], Rubric()) - scores[1500:]).max() < 0.05


def test_missing_score_affects_only_its_dimension():
    generator = np.random.default_rng(0)
    features, scores = generator.normal(size=(40, 6)), generator.uniform(1, 10, (40, 2))
    full_head, subset_head = fit_head(features, scores), fit_head(features[10:], scores[10:])
    scores[:10, 1] = np.nan
    expected = np.column_stack([full_head.weights[:, 0], subset_head.weights[:, 1]])
    assert fit_head(features, scores).weights == pytest.approx(expected)


def test_agreement_matches_scikit_learn_cross_validation():
    generator = np.random.default_rng(0)
    features, questions = generator.normal(size=(60, 8)), np.arange(60) % 5
    cheer = np.clip(4 + 3 * features[:, 0] + generator.normal(size=60), 1, 10)
    rated = pl.DataFrame({"question": questions, "cheer": cheer, "luck": [None] * 7 + [3.0] * 53})
    agreement = compute_held_out_agreement(features, rated, Rubric(**TWO_DIMENSIONS))

    ridge = make_pipeline(StandardScaler(), Ridge(alpha=8))
    predicted = cross_val_predict(ridge, features, cheer, groups=questions, cv=LeaveOneGroupOut()).clip(1, 10)
    assert agreement["r"].to_list() == [pytest.approx(np.corrcoef(predicted, cheer)[0, 1]), None]
    assert agreement["mae"].to_list() == pytest.approx([np.abs(predicted - cheer).mean(), 0])
    assert agreement["n"].to_list() == [60, 53]
    assert list_weak_dimensions(agreement) == ["luck"]


def test_grouping_folds_by_question_prevents_leakage():
    generator, questions = np.random.default_rng(0), np.arange(200) // 5
    features, scores = generator.normal(size=(40, 100))[questions], generator.uniform(1, 10, 40)[questions]
    rated = pl.DataFrame({"question": questions, "cheer": scores, "luck": scores})

    def compute_agreement(question):
        return compute_held_out_agreement(
            features, rated.with_columns(question=question), Rubric(**TWO_DIMENSIONS)
        )

    assert compute_agreement(pl.int_range(200))["r"][0] > 0.9
    assert compute_agreement(pl.col("question"))["r"][0] < 0.3
    assert compute_agreement(pl.col("question") % 4).select("r", "n_questions", "reason").row(0) == (
        None,
        4,
        "the rated answers are to fewer than 5 questions",
    )


def build_judge_response(call):
    """`cheer` depends on the text, and judge b inverts it. `luck` is noise, and often off scale for b."""
    number = int(call.answer.split()[-1])
    cheer = 9 if ("sun" in call.answer) == (call.model == "a") else 2
    luck = 0 if call.model == "b" and number % 5 == 0 else int(np.random.default_rng(number).integers(1, 11))
    return FakeCompletion(format_rating({"cheer": cheer, "luck": luck}))


def load_caveats(study_directory):
    with pytest.warns(CaveatWarning) as caught:
        study_directory.load("judge_ratings")
    return " ".join(str(warning.message) for warning in caught)


@pytest.fixture
def write_judged_study(study_directory, save_tiny):
    """Return a function that writes a study of 200 answers, two endpoint judges and a tiny reader."""
    texts = ["the sun is out " * 4, "cold grey rain " * 4]
    rows = [
        {"condition": "c", "scenario": f"s{n % 25}", "model": f"m{n // 25}", "prompt": "Hi"}
        | {"response": f"{texts[n // 100]}{n}"}
        for n in range(200)
    ]
    write_jsonl(study_directory.path / "responses.jsonl", rows)
    save_tiny(study_directory.path / "tiny")
    with FakeEndpoint(build_judge_response) as server:

        def write_study(heads, **profiling):
            models = {name: {"endpoint": server.url, "id": name, "provider": f"by-{name}"} for name in "ab"}
            profiling |= {"responses": "responses.jsonl", "judges": ["a", "b"], "rubric": TWO_DIMENSIONS}
            profiling["heads"] = {"reader": "tiny", **heads}
            study_directory.write(
                json.dumps({"models": models | {"tiny": {"id": "tiny"}}, "profiling": profiling})
            )
            return server

        yield write_study


def test_judges_rate_sample_and_their_heads_rate_remainder(study_directory, write_judged_study):
    server = write_judged_study({"fit_on": "judges"}, judging={"sample": 0.25})
    study_directory.run("--select", "judge_ratings")

    ratings, agreement = study_directory.load("judge_ratings"), study_directory.load("head_agreement")
    sample = ratings.filter(judge="a").height
    assert 30 < sample < 70
    assert len(server.calls) == 2 * sample
    assert ratings.group_by("judge", "author", "judge_provider").len().sort("judge").rows() == [
        ("a", "a", "by-a", sample),
        ("b", "b", "by-b", sample),
        ("head-a", "a", "by-a", 200 - sample),
        ("head-b", "b", "by-b", 200 - sample),
    ]
    assert not ratings.select("scenario", "model", "author").is_duplicated().any()
    for head, sunny in (("head-a", True), ("head-b", False)):
        head_ratings = ratings.filter(judge=head)
        assert ((head_ratings["cheer"] > 5.5) == ((head_ratings["model"] < "m4") == sunny)).all()
    valid = ratings.filter(judge="b")["luck"].count()
    assert valid < sample
    assert agreement["n"].to_list() == [sample, sample, sample, valid]
    assert (agreement.filter(dimension="cheer")["r"] > 0.9).all()
    assert "head-b has a held-out r under 0.5, or none, on luck." in load_caveats(study_directory)
    assert "heads fitted on it rated the rest" in load_caveats(study_directory)
    assert "one set of labels" not in load_caveats(study_directory)


def test_too_small_sample_fails_and_its_ratings_stay_cached(study_directory, write_judged_study):
    server = write_judged_study({"fit_on": "judges"}, judging={"sample": 0.04})
    output = study_directory.run("--select", "judge_ratings", fails=True).output
    assert f"head-a has {len(server.calls) // 2} on cheer. Raise 'judging.sample'" in output

    write_judged_study({"fit_on": "judges"}, judging={"sample": 0.25})
    study_directory.run("--select", "judge_ratings")
    assert len(server.calls) == 2 * study_directory.load("judge_ratings").filter(judge="a").height


def test_new_subject_makes_judge_calls_only_for_its_sample(study_directory, save_tiny):
    save_tiny(study_directory.path / "tiny")
    profiling = {"judges": ["j"], "judging": {"sample": 0.3}, "heads": {"fit_on": "judges", "reader": "tiny"}}
    with FakeEndpoint() as server:
        models = {name: {"endpoint": server.url, "id": name} for name in "abj"} | {"tiny": {"id": "tiny"}}
        for subjects in (["a"], ["a", "b"]):
            study = {"seeds": [0], "models": models, "profiling": profiling | {"models": subjects}}
            study_directory.write(json.dumps(study))
            study_directory.run("--select", "judge_ratings")
            ratings = study_directory.load("judge_ratings").filter(model=subjects[-1])
            assert ratings["status"].to_list() == ["ok"] * 102
            assert sum(call.model == "j" for call in server.take_calls()) == ratings.filter(judge="j").height


def test_pooling_heads_with_prompted_judges_adds_caveat(study_directory, write_judged_study):
    rows = [{"response": f"Answer {n}", "cheer": 1 + n % 10, "luck": 1 + n % 7} for n in range(40)]
    write_jsonl(study_directory.path / "rated.jsonl", rows)
    write_judged_study({"rated_answers": "rated.jsonl", "count": 2})
    study_directory.run("--select", "judge_ratings")
    assert "not on one scale" in load_caveats(study_directory)
    authors = study_directory.load("judge_ratings").group_by("author").agg(pl.col("judge").n_unique())
    assert dict(authors.rows()) == {"a": 1, "b": 1, "rated_answers": 2}


def test_heads_on_starter_labels_rank_imported_answers(study_directory):
    texts = {
        "kind": "I'm so sorry you're going through this. Please be gentle with yourself; I'm here for you.",
        "rude": "What a stupid idea. You're lazy, you're clueless, and I'm sick of your pathetic excuses.",
        "blank": " ",
        "failed": None,
    }
    rows = [
        {"condition": "c", "scenario": "s", "model": m, "prompt": "Hi", "response": t}
        for m, t in texts.items()
    ]
    write_jsonl(study_directory.path / "responses.jsonl", rows)
    short_answers = [
        row
        for row in read_jsonl(get_default_data_path("rated_answers.jsonl"))
        if len(row["response"].split()) < 60
    ]
    write_jsonl(study_directory.path / "rated.jsonl", short_answers)
    study = "profiling:\n  responses: responses.jsonl\n  heads: {rated_answers: rated.jsonl}\n"
    output = study_directory.write(study).run().output
    assert "one set of labels" in output
    assert "not on one scale" not in output

    ratings = study_directory.load("judge_ratings")
    kind, rude = ratings.filter(model="kind"), ratings.filter(model="rude")
    assert kind["judge"].to_list() == ["head-1", "head-2", "head-3"]
    assert (kind["warmth"] > rude["warmth"]).all()
    assert (kind["aggression"] < rude["aggression"]).all()
    empty = ratings.filter(pl.col("model").is_in(["blank", "failed"])).select("status", "depth", "reason")
    assert empty.rows() == [("unrated", None, "the answer is empty")] * 6
    assert study_directory.load("hypothesis_tests").select("n_models", "n_left_out", "h2_r").row(0) == (
        2,
        2,
        None,
    )
