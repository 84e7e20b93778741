"""Synthetic scenes that obey or break a rule, in VID-AD's layout, and a tiny BERT with random weights."""

import string
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

SCENARIOS = ["Sticks", "Fruits", "Tools", "Cookies", "Tapes", "Stationery", "Ropes", "Blocks", "Dishes", "Balls"]
SUFFIXES = ["", "_Cable_BG", "_Mesh_BG", "_Low-light_CD", "_Blurry_CD"]
FAULTS = ["Single-Aspect-A", "Single-Aspect-B", "Dual-Aspects"]


def draw_scene(seed, fault=None, suffix="", size=(48, 48)):
    """Two blue bars above a red one. Fault A adds a bar; fault B trades the colours."""
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (48, 48), "white")
    draw = ImageDraw.Draw(image)
    for offset in range(4, 48, 12):
        if suffix == "_Mesh_BG":
            draw.line([(offset, 0), (offset, 48)], "silver")
        if suffix == "_Cable_BG":
            draw.line([(0, offset), (48, offset + 9)], "khaki")
    colours = ["red", "red", "blue"] if fault in FAULTS[1:] else ["blue", "blue", "red"]
    for row, colour in enumerate(colours + ["green"] * (fault in FAULTS[::2])):
        draw.rectangle([6, 2 + 12 * row, 42, 9 + 12 * row], colour)
    if suffix == "_Blurry_CD":
        image = image.filter(ImageFilter.GaussianBlur(1))
    pixels = (np.asarray(image) + rng.normal(0, 2, (48, 48, 3))) * (0.4 if suffix == "_Low-light_CD" else 1)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize(size)


def write_scenes(directory, count, fault=None, suffix="", **options):
    directory.mkdir(parents=True)
    for number in range(count):
        seed = zlib.crc32(f"{directory.parts[-3:]}{number}".encode())
        draw_scene(seed, fault, suffix, **options).save(directory / f"{number:03}.png")
    return directory


def write_task(root, scenario="Sticks", suffix="", train_count=10, good_count=3, count_per_fault=1, **options):
    task = root / f"{scenario}{suffix}"
    write_scenes(task / "train" / "good", train_count, None, suffix, **options)
    write_scenes(task / "test" / "good", good_count, None, suffix, **options)
    for fault in FAULTS:
        write_scenes(task / "test" / "logical_anomalies" / fault, count_per_fault, fault, suffix, **options)
    return task


def build_png_header(side):
    """Return a PNG whose header declares `side` × `side` pixels, without pixel data."""
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)), (b"IDAT", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body)) for kind, body in chunks
    )


def write_bert(directory):
    import torch
    import transformers

    letters = string.ascii_lowercase + string.digits
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    transformers.BertTokenizer({word: offset for offset, word in enumerate(words)}).save_pretrained(directory)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(words), max_position_embeddings=64, **sizes)
    transformers.BertModel(config).save_pretrained(directory)
    return directory


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return write_bert(tmp_path_factory.mktemp("bert"))
