"""Synthetic runs for the study, whose answer distributions correlate with the labels."""

import zlib

import numpy as np

from tests.factories.runs import write_run
from vadscore.store.questions import build_questions, read_questions
from vadscore.store.scales import SCALES

SEVEN_SCALES = build_questions(list(SCALES))
SHIPPED_QUESTIONS = {question.name: question for name in ("study", "explanation") for question in read_questions(name)}


def create_small_benchmark(video_count=12, prefix="v"):
    """Return {name: (frame count, [(start, end)], class)}. Every third video is normal, and no bound is aligned."""
    rng = np.random.default_rng(video_count)
    benchmark = {}
    for number in range(video_count):
        frame_count = 16 * int(rng.integers(15, 30)) + 5
        start = 16 * int(rng.integers(1, 6)) + 3
        class_name = ("", "Fire", "Theft")[number % 3]
        benchmark[f"{prefix}{number:02}"] = (frame_count, [(start, start + 100)] if class_name else [], class_name)
    return benchmark


def write_labels(path, benchmark):
    lines = [
        f"{name},{start},{end},{class_name}"
        for name, (_, intervals, class_name) in benchmark.items()
        for start, end in intervals or [("", "")]
    ]
    path.write_text("\n".join(["video,start,end,class", *lines]) + "\n")
    return path


def build_frame_labels(frame_count, intervals):
    is_anomalous = np.zeros(frame_count, bool)
    for start, end in intervals:
        is_anomalous[start:end] = True
    return is_anomalous


def generate_answers(benchmark, questions, separation=1.5, seed=0, answer_noise=0.0):
    """Return {video: {question: log-likelihoods}}, with a bias towards a few round answers, as real models have.

    `answer_noise` is independent noise on each answer, which makes the likeliest and the expected answer disagree.
    """
    answers = {}
    for name, (frame_count, intervals, _) in benchmark.items():
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        truth = build_frame_labels(frame_count, intervals)[::16]
        drift = np.convolve(rng.normal(size=len(truth) + 8), np.ones(9) / 3, "valid")
        latent = separation * truth + 0.7 * drift + 0.6 * rng.normal() - 1.6
        answers[name] = {}
        for question in questions:
            noise = np.random.default_rng([seed, zlib.crc32((name + question.text).encode())]).normal(size=len(truth))
            centre = 1 / (1 + np.exp(-latent - 0.4 * noise))
            answer_count = len(question.answers)
            logits = -5 * (np.array(question.values) - centre[:, None]) ** 2
            logits += 2.5 * (np.arange(answer_count) % max(answer_count // 4, 1) == 0) + 20
            if answer_noise and answer_count > 2:
                logits += answer_noise * rng.normal(size=logits.shape)
            if question.logits == "bfloat16":
                logits = np.round(logits * 8) / 8
            answers[name][question] = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True) / 0.9)
    return answers


def write_answers(path, benchmark, answers, **metadata):
    return write_run(path, answers, {name: frame_count for name, (frame_count, _, _) in benchmark.items()}, **metadata)


def write_imported_scores(path, benchmark):
    """Write binary scores for rows of 30 frames, which mark the anomalies and every fourth row."""
    lines = [
        f"{name},{start},{min(start + 30, frame_count)},{int(is_anomalous[start] or start % 120 == 0)}\n"
        for name, (frame_count, intervals, _) in benchmark.items()
        for is_anomalous in [build_frame_labels(frame_count, intervals)]
        for start in range(0, frame_count, 30)
    ]
    path.write_text("video,start,end,score\n" + "".join(lines))
    return path
