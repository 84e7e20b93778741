import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vadscore import Question, VadscoreError
from vadscore.kernels.readouts import compute_mass, compute_readout, logsumexp
from vadscore.store.questions import MAX_QUESTIONS, build_questions, read_questions
from vadscore.store.scales import SCALES

QUESTION_FILE = '[[question]]\nname = "fire"\ntext = "Is it calm?"\nscale = ["No", "Partly", "Yes"]\nreversed = true\n'


def test_scales_have_documented_answers():
    assert [len(answers) for answers in SCALES.values()] == [2, 2, 6, 10, 11, 51, 91]
    assert SCALES["float-51"][:2] + SCALES["float-51"][-1:] == ("0.00", "0.02", "1.00")
    assert SCALES["float-91"][:2] + SCALES["float-91"][-1:] == ("0.05", "0.06", "0.95")


def test_compute_readout_on_known_loglik_gives_expected_scores():
    loglik = np.log([[0.1, 0.1, 0.2], [0.3, 0.3, 0.0 + 1e-30]])
    assert compute_readout(loglik, (0, 0.5, 1)) == pytest.approx([0.625, 0.25])
    assert compute_readout(loglik, (0, 0.5, 1), "gen").tolist() == [1, 0]
    assert compute_mass(loglik) == pytest.approx([0.4, 0.6])
    assert compute_readout(loglik, Question("q", "?", ("a", "b", "c"), reversed=True).values) == pytest.approx(
        [0.375, 0.75]
    )


def test_compute_readout_near_one_does_not_tie():
    scores = compute_readout(np.array([[-20, 0], [-21, 0]], np.float32), (0, 1))
    assert scores[0] < scores[1] < 1


def test_build_questions_with_several_options_combines_them():
    assert [question.name for question in build_questions()] == ["yes-no"]
    assert [(question.name, question.text) for question in build_questions(["0-9"], "How bad?")] == [
        ("0-9", "How bad?")
    ]
    assert len(build_questions(["0-5"], None, "study")) == len(read_questions("study")) == 58
    assert read_questions("study")[:7] == build_questions(list(SCALES))


@pytest.mark.parametrize(
    "content",
    [
        QUESTION_FILE,
        "\ufeff" + QUESTION_FILE,
        QUESTION_FILE.replace("\n", "\r\n\r\n"),
        QUESTION_FILE.replace("name", "Name").replace("qu", "Qu"),
    ],
)
def test_read_questions_with_bom_crlf_or_capitals_gives_same_question(tmp_path, content):
    (tmp_path / "q.toml").write_bytes(content.encode())
    assert read_questions(tmp_path / "q.toml") == (Question("fire", "Is it calm?", ("No", "Partly", "Yes"), True),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no question"),
        (QUESTION_FILE + QUESTION_FILE, "'fire' stands 2 times"),
        (QUESTION_FILE.replace("reversed", "reverse"), "question 1: unknown key 'reverse'; choose from name, text"),
        (QUESTION_FILE.replace("true", '"false"'), "true or false"),
        (QUESTION_FILE.replace('"Partly"', '"No"'), "answer 'No' stands 2 times"),
        (QUESTION_FILE.replace('"Partly"', "0.10"), "text in quotes"),
        ('[[question]]\nname = "a"\ntext = "b"\nscale = "1-7"', "choose from yes-no, 0-1"),
        ('[[question]]\nname = "a"\ntext = b', "line 3"),
        ("".join(QUESTION_FILE.replace("fire", f"q{n}") for n in range(MAX_QUESTIONS + 1)), "256 at most"),
    ],
    ids=lambda value: value[:20],
)
def test_read_questions_on_invalid_file_names_file_and_cause(tmp_path, text, message):
    (tmp_path / "q.toml").write_text(text)
    with pytest.raises(VadscoreError, match=rf"q\.toml: .*{message}"):
        read_questions(tmp_path / "q.toml")


VALUES = st.sampled_from(['"a"', '""', "1", "true", "[]", '["a", "b"]', "[[1], {}]", "{a = 1}", "1979-05-27", "nan"])
LINES = st.one_of(
    st.sampled_from(["[[question]]", "[question]", 'name = "n"', 'text = "t"', "question = [1]", "[[question.scale]]"]),
    st.builds("{} = {}".format, st.sampled_from(["name", "text", "scale", "reversed", "order", "logits"]), VALUES),
)


@settings(max_examples=300)
@given(st.one_of(st.binary(), st.lists(LINES).map(lambda lines: "\n".join(["[[question]]", *lines]).encode())))
def test_read_questions_on_arbitrary_bytes_raises_only_vadscore_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzzed.toml"
    path.write_bytes(content)
    try:
        assert all(len(question.values) >= 2 for question in read_questions(path))
    except VadscoreError as error:
        assert "fuzzed.toml" in str(error)


@pytest.mark.parametrize("answer_count", [2, 3, 7, 10])
def test_readouts_on_many_rows_equal_those_on_few_bit_for_bit(answer_count):
    loglik = np.random.default_rng(0).normal(size=(5000, answer_count))
    for function in logsumexp, lambda rows: compute_readout(rows, np.linspace(0, 1, answer_count)):
        assert np.array_equal(function(loglik), np.concatenate([function(part) for part in np.split(loglik, 10)]))
