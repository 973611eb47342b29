import pytest

from personascope import UserError
from personascope.pipeline import open_pipeline

MODEL = "models:\n  small: {id: org/model}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            MODEL + "probe:\n  modles: [small]\n",
            "4:3: in probe: unknown key 'modles'. Did you mean 'models'?",
        ),
        ("profilling:\n", "1:1: unknown key 'profilling'. Did you mean 'profiling'?"),
        (
            "models:\n  a: {id: x, adaptor: y}\nprobe:\n",
            "2:14: in models.a: unknown key 'adaptor'. Did you mean 'adapter'?",
        ),
        (
            MODEL + "entropy:\n  training:\n    rnak: 2\n",
            "5:5: in entropy.training: unknown key 'rnak'. Did you mean 'rank'?",
        ),
        (
            MODEL + "probe:\n  models: [smal]\n",
            "4:12: in probe.models.0: 'smal' is not in the top-level 'models'. Did",
        ),
        (MODEL + "probe:\n  models: small\n", "4:3: in probe.models: this must be a list"),
        (MODEL + "probe:\n  facts: nowhere.csv\n", "4:3: in probe.facts: there is no file"),
        (MODEL + "seeds: [1, 1]\nprobe:\n", "3:1: in seeds: '1' is listed twice"),
        (
            MODEL + "probe: {depth: 0.4, layer: 3}\n",
            "3:1: in probe: give only one of 'sweep', 'depth' and 'layer'",
        ),
        (MODEL + "probe:\nprobe:\n", "4:1: not valid YAML: found duplicate key"),
        ("models:\n  a|b: {id: x}\nprobe:\n", "2:3: in models.a|b: 'a|b' must be at most 64 letters"),
        ("models:\n  a: {id: ./gone}\nprobe:\n", "2:7: in models.a.id: there is no directory"),
        ("models:\n  a: {dtype: float32}\nprobe:\n", "2:3: in models.a.id: this key is required"),
        ("probe:\n", "1:1: in probe: this study needs a local model"),
        (
            "profiling: {ratings: study.yaml, max_tokens: 9}\n",
            "'max_tokens' has no use when 'ratings' is given",
        ),
        (MODEL + "  small-librarian-persona: {id: x}\nentropy:\n", "is the name of an adapter trained here"),
        (MODEL + "probe:\nschedule: {cron: daily}", "4:12: in schedule.cron: a cron line has five fields"),
        (MODEL + "probe: " + "[" * 99, "nested more than 32 deep"),
        (MODEL + "probe:\n" + "#" * 2**20, "larger than the limit of 1 MiB"),
        ("models:\n  ../../x: {id: x}\nprobe:\n", "'../../x' must be at most 64 letters"),
        ("probe: [\n", "not valid YAML"),
        ("- probe\n", "1:1: this must hold keys and values"),
        ("", "a study needs one of the sections"),
    ],
    ids=lambda text: text[-40:],
)
def test_error_names_its_position_and_cause(study_directory, text, message):
    with pytest.raises(UserError) as error_info:
        open_pipeline(study_directory.write(text).file)
    assert str(error_info.value).startswith(str(study_directory.file))
    assert message in str(error_info.value)


@pytest.mark.parametrize(
    ("seed_count", "condition_count", "message"),
    [
        (1000, 1000, "past its limit of 100,000 cells"),
        (200, 130, "26,000 partitions, and the limit is 25,000"),
    ],
)
def test_study_with_too_many_cells_is_rejected(study_directory, seed_count, condition_count, message):
    names = [f"c{n}" for n in range(condition_count)]
    section = {"models": ["small"], "judges": ["small"], "conditions": names}
    study_directory.write(f"{MODEL}seeds: {list(range(seed_count))}\nprofiling: {section}")
    with pytest.raises(UserError, match=message):
        open_pipeline(study_directory.file)


def test_study_file_precedence_is_argument_variable_directory_preset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert open_pipeline().file is None
    assert open_pipeline().store.root == tmp_path / "results"
    (tmp_path / "sub").mkdir()
    for name in ("study.yaml", "variable.yaml", "sub/study.yaml"):
        (tmp_path / name).write_text(MODEL + "probe:\n")
    assert open_pipeline().file == tmp_path / "study.yaml"
    monkeypatch.setenv("PERSONASCOPE_STUDY", "variable.yaml")
    assert open_pipeline().file == tmp_path / "variable.yaml"
    assert open_pipeline("sub").store.root == tmp_path / "sub" / "results"
    with pytest.raises(UserError, match="no study file"):
        open_pipeline("gone.yaml")


@pytest.mark.parametrize("value", ["", "null", "''", "' '"])
@pytest.mark.parametrize("api", ["", "api: anthropic"])
def test_blank_endpoint_is_refused(study_directory, value, api):
    model = f"    id: x\n    endpoint: {value}\n    key_env: COMPANY_KEY\n    {api}"
    study_directory.write(f"models:\n  m:\n{model}\nprofiling:")
    with pytest.raises(UserError, match=r"study.yaml:4:5: in models.m.endpoint: 'endpoint' is blank"):
        study_directory.run_command("plan")


def test_plan_names_the_url_and_key_variable_of_each_endpoint(study_directory):
    study_directory.write("models: {m: {api: chat, id: x, key_env: COMPANY_KEY}}\nprofiling:")
    expected = "Calls of m go to https://api.openai.com/v1, with the key in $COMPANY_KEY."
    assert expected in study_directory.run_command("plan").output
