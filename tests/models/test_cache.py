"""Corruption of any file in the cache or an exported directory gives correct scores or a clear error."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.commands import run_cli
from tests.factories.videos import write_clip
from vadscore import Scorer, VadscoreError, open_run
from vadscore.engine.exporting import export
from vadscore.models import cache, checkpoint
from vadscore.store.files import atomic_write, read_file_signature
from vadscore.store.questions import Question

QUESTIONS = [Question("kinds", "{}", ("normal", "fire"), sentences=(("a street",), ("a fire",)))]


def flip_middle_bytes(content):
    """Flipping the lowest bit keeps digits as digits, so JSON stays valid."""
    start = len(content) // 2
    end = len(content) // 2 + 40
    return content[:start] + bytes(byte ^ 1 for byte in content[start:end]) + content[end:]


def flip_last_digit(content):
    offset = max(content.rfind(digit) for digit in b"2345678")
    return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]


CORRUPTIONS = [lambda content: b"", lambda content: content[: len(content) // 2], flip_middle_bytes, flip_last_digit]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip") / "clip.mp4", 32)


@pytest.fixture
def root(tiny_siglip, monkeypatch, tmp_path):
    monkeypatch.setenv("VADSCORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_MIN_CACHED_DIGEST_BYTES", 100_000)  # So that the tiny weights count as large files.
    return tmp_path / "cache"


def compute_scores(model, clip, **options):
    return [unit.score() for unit in Scorer(model, questions=QUESTIONS, **options).score(clip)]


def list_nonempty_files(directory):
    return [path for path in sorted(directory.rglob("*")) if path.is_file() and path.stat().st_size]


def test_score_corrupt_cache_file_rebuilds_it(root, tiny_siglip, clip):
    expected = compute_scores(tiny_siglip, clip, precision="fp32")
    namespaces = {path.relative_to(root).parts[0] for path in list_nonempty_files(root)}
    assert namespaces == {"digests", "exports", "sentences"}
    for path in list_nonempty_files(root):
        content = path.read_bytes()
        for corrupt in CORRUPTIONS:
            path.write_bytes(corrupt(content))
            assert compute_scores(tiny_siglip, clip, precision="fp32") == expected, path


def test_score_corrupt_prompts_and_check_results_rebuilds_them(root, tiny_model, clip):
    def score_with_torch():
        return [unit.score() for unit in Scorer(tiny_model, backend="torch").score(clip)]

    expected = score_with_torch()
    entries = {
        path: path.read_bytes() for namespace in ("prompts", "checks") for path in list_nonempty_files(root / namespace)
    }
    for path, content in entries.items():
        path.write_bytes(flip_last_digit(content))
    assert score_with_torch() == expected and all(path.read_bytes() == content for path, content in entries.items())


def test_find_cached_directory_write_with_same_size_and_mtime_returns_none(root):
    path = (
        cache.get_or_create_directory("kind", "name", lambda directory: (directory / "a").write_bytes(bytes(200_000)))
        / "a"
    )
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"\1" * 200_000)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cache.find_cached_directory("kind", "name") is None


def test_find_cached_directory_unchanged_large_file_is_not_hashed(root, monkeypatch):
    directory = cache.get_or_create_directory(
        "kind", "name", lambda directory: (directory / "a").write_bytes(bytes(200_000))
    )
    monkeypatch.setattr(cache, "compute_digest", lambda path: pytest.fail(f"{path} was read"))
    assert cache.find_cached_directory("kind", "name") == directory


def test_score_corrupt_export_error_names_file(root, tiny_siglip, clip, tmp_path):
    directory = export(tiny_siglip, tmp_path / "exported")
    expected = compute_scores(directory, clip)
    for path in list_nonempty_files(directory):
        content = path.read_bytes()
        for corrupt in CORRUPTIONS:
            path.write_bytes(corrupt(content))
            with pytest.raises(VadscoreError, match=rf"{path.name}.*export again"):
                compute_scores(directory, clip)
        path.write_bytes(content)
    assert compute_scores(directory, clip) == expected


@pytest.mark.parametrize("is_populated", [True, False])
def test_score_read_only_cache_succeeds_without_writing(root, tiny_siglip, clip, monkeypatch, caplog, is_populated):
    """Patches `os.access`, since the superuser can write anywhere."""
    expected = compute_scores(tiny_siglip, clip)
    access = os.access
    if not is_populated:
        for path in list_nonempty_files(root):
            path.unlink()
    before = {path: read_file_signature(path) for path in root.rglob("*")}
    monkeypatch.setattr(os, "access", lambda path, mode: not Path(path).is_relative_to(root) and access(path, mode))
    assert compute_scores(tiny_siglip, clip) == expected
    assert {path: read_file_signature(path) for path in root.rglob("*")} == before
    assert ("is read-only" in caplog.text) != is_populated


def test_score_cache_path_is_file_succeeds(root, tiny_siglip, clip):
    root.write_text("a file")
    assert len(compute_scores(tiny_siglip, clip, precision="fp32")) == 2


def test_score_deleted_cache_keeps_revision_of_run(root, tiny_siglip, clip, tmp_path, monkeypatch):
    old, new = (shutil.copytree(tiny_siglip, tmp_path / name) for name in ("old", "new"))
    hub = {"org/model": old, "org/model@old": old}
    monkeypatch.setattr(checkpoint, "_download_checkpoint", lambda model: str(hub[model]))
    Scorer("org/model", questions=QUESTIONS, precision="fp32").score_into(tmp_path / "run", clip)
    shutil.rmtree(root)
    hub["org/model"] = new
    more = write_clip(tmp_path / "more.mp4", 32, seed=1)
    for options in ([], ["--model", "org/model"]):
        result = run_cli("score", more, "--out", tmp_path / "run", *options)
        assert result.returncode == 0, result.stderr
    assert open_run(tmp_path / "run").card.revision == "old" and len(open_run(tmp_path / "run").videos) == 2


def test_open_run_unknown_metadata_keys_ignores_them(tiny_siglip, clip, tmp_path):
    Scorer(tiny_siglip, questions=QUESTIONS).score_into(tmp_path, clip)
    metadata = open_run(tmp_path).card
    stored = json.loads((tmp_path / "detector.json").read_text())
    stored["later"] = stored["questions"][0]["later"] = 1
    (tmp_path / "detector.json").write_text(json.dumps(stored))
    assert open_run(tmp_path).card == metadata


def test_atomic_write_same_process_writers_do_not_collide(tmp_path):
    with atomic_write(tmp_path / "file") as first, atomic_write(tmp_path / "file") as second:
        first.write(b"first")
        second.write(b"second, longer")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"first"]


def test_get_validated_directory_modified_file_empties_directory(root, monkeypatch):
    at_exit = []
    monkeypatch.setattr(cache.atexit, "register", at_exit.append)
    kernel = cache.get_validated_directory("compiled") / "kernel"
    kernel.write_text("sound")
    at_exit.pop()()
    assert cache.get_validated_directory("compiled") == kernel.parent and kernel.exists()
    kernel.write_text("cut")
    assert cache.get_validated_directory("compiled").is_dir() and not kernel.exists()
