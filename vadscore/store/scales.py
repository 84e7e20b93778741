"""The built-in scales: their answers, lowest first, and the question that each one asks."""

SCALES: dict[str, tuple[str, ...]] = {
    "yes-no": ("No", "Yes"),
    "0-1": ("0", "1"),
    "0-5": tuple(map(str, range(6))),
    "0-9": tuple(map(str, range(10))),
    "float-11": tuple(f"{step / 10:.1f}" for step in range(11)),
    "float-51": tuple(f"{step / 100:.2f}" for step in range(0, 101, 2)),
    "float-91": tuple(f"{step / 100:.2f}" for step in range(5, 96)),
}

# The questions share a prefix, so asking several costs only the tokens in which they differ.
QUESTION_PREFIX = "Does this video show an anomalous event, such as a crime, violence, a fire or an accident?"

INSTRUCTIONS = {
    "yes-no": "Answer Yes or No.",
    "0-1": "Answer with one number: 0 for no, 1 for yes.",
    "0-5": "Answer with one number from 0 (surely not) to 5 (surely).",
    "0-9": "Answer with one number from 0 (surely not) to 9 (surely).",
    "float-11": "Answer with one number from 0.0 (surely not) to 1.0 (surely), with one decimal.",
    "float-51": "Answer with one number from 0.00 (surely not) to 1.00 (surely), in steps of 0.02.",
    "float-91": "Answer with one number from 0.05 (surely not) to 0.95 (surely), with two decimals.",
}
