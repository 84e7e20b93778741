"""The first-run check refuses every injected fault, in every precision, and passes a correct backend."""

import json
import shutil
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from tests.engine.backends.windows import TINY_SHAPES
from tests.fakes.gpu import FakeCudaDevice, use_fake_device
from vadscore import Scorer, VadscoreError
from vadscore.engine.backends import agreement
from vadscore.engine.backends.onnx import OnnxRuntime
from vadscore.engine.backends.runtime import Runtime, RuntimeConfig
from vadscore.engine.dual_encoder import model as dual_encoder
from vadscore.engine.generative import model as generative
from vadscore.engine.scoring.check import require_agreement, run_first_run_check
from vadscore.engine.scoring.model import make_model
from vadscore.engine.scoring.settings import Settings
from vadscore.export.directory import get_graph_directory
from vadscore.models.checkpoint import find_checkpoint
from vadscore.models.shapes import random_checkpoint

CONFIGURATIONS = [
    *(("dual encoder", precision) for precision in ("fp32", "fp16", "bf16", "int8")),
    *(("generative", precision) for precision in ("fp32", "fp16", "bf16", "fp8", "int8")),
]
BATCH_SIZE = 10  # The smallest size at which a batch of one unit fewer is padded.


@pytest.fixture(params=CONFIGURATIONS, ids=" ".join)
def model(request, tiny_model, tiny_siglip):
    """int8 runs on ONNX Runtime, and the others on the torch backend's GPU path. The reference runs once."""
    kind, precision = request.param
    checkpoint = find_checkpoint(tiny_siglip if kind == "dual encoder" else tiny_model)
    config = RuntimeConfig(checkpoint, "onnx" if precision == "int8" else "torch", precision, "cpu")
    model = make_model(config, Settings())
    if kind == "dual encoder":
        probe = dual_encoder.load_probe(config, model.siglip)
        cached_probe = mock.patch.object(dual_encoder, "load_probe", return_value=probe)
    else:
        cached_probe = mock.patch.object(generative, "build_probe", return_value=generative.build_probe(config))
    with cached_probe, use_fake_device(FakeCudaDevice()):
        model.backend  # noqa: B018
        yield model


def patch_graphs(runtime, graph_names, change_items=list, change_outputs=list):
    original_run = runtime.run

    def run(graph, items, *arguments, **options):
        if graph.name not in graph_names:
            return original_run(graph, items, *arguments, **options)
        return change_outputs(original_run(graph, change_items(items), *arguments, **options))

    return mock.patch.multiple(runtime, run=run, submit=partial(Runtime.submit, runtime))


def patch_frames(runtime, change_frame):
    return patch_graphs(runtime, ("image", "vision"), lambda items: [list(map(change_frame, item)) for item in items])


def blacken_frames(model, runtime, directory):
    return patch_frames(runtime, np.zeros_like)


def swap_colour_channels(model, runtime, directory):
    return patch_frames(runtime, lambda pixels: pixels[..., ::-1].copy())


def reverse_frames(model, runtime, directory):
    """The frames are reversed after the tower, so that only the answers differ."""
    if not model.runtime_config.checkpoint.is_dual_encoder:
        return patch_graphs(runtime, ("language",), lambda items: [item[::-1] for item in items])


def swap_two_units(model, runtime, directory):
    return patch_graphs(runtime, ("image", "language"), change_outputs=lambda rows: [*rows[:-2], *rows[:-3:-1]])


def replay_stale_output(model, runtime, directory):
    if model.runtime_config.backend == "torch":
        return mock.patch.object(runtime.gpu, "capture_graph", lambda run: mock.Mock(return_value=run()))


def pad_at_front(model, runtime, directory):
    if model.runtime_config.backend == "torch":
        pad_batch = runtime.pad_batch
        return mock.patch.object(runtime, "pad_batch", lambda batch: pad_batch(batch[::-1])[::-1])


def zero_first_layer(model, runtime, directory):
    if model.runtime_config.backend == "onnx":
        return mock.patch.object(runtime, "_sessions", create_zeroed_sessions(model.runtime_config, runtime, directory))
    *_, module = runtime.modules.values()
    layer = next(child for child in module.modules() if isinstance(child, torch.nn.ModuleList))[0]
    restore = ExitStack()
    for weight in (*layer.parameters(), *layer.buffers()):
        restore.callback(setattr, weight, "data", weight.data)
        weight.data = torch.zeros_like(weight)
    return restore


def create_zeroed_sessions(config, runtime, directory):
    """Zero the first four large matrices: a tower layer's attention, or a whole decoder layer."""
    *_, graph = runtime._sessions
    model = onnx.load(get_graph_directory(config.checkpoint, "int8") / f"{graph.name}.onnx")
    weights = {tensor.name: tensor for tensor in model.graph.initializer if len(tensor.raw_data) > 1000}
    products = [node for node in model.graph.node if "MatMul" in node.op_type and node.input[1] in weights]
    for node in products[config.checkpoint.is_dual_encoder :][:4]:
        weights[node.input[1]].raw_data = bytes(len(weights[node.input[1]].raw_data))
    onnx.save(model, directory / f"{graph.name}.onnx")
    return runtime._sessions | OnnxRuntime(directory, [graph])._sessions


FAULT_INJECTORS = [
    blacken_frames,
    swap_colour_channels,
    reverse_frames,
    swap_two_units,
    replay_stale_output,
    pad_at_front,
    zero_first_layer,
]


def test_compare_with_reference_refuses_each_fault_and_passes_without(model, tmp_path):
    runtime = model.backend.runtime
    clear_graphs = getattr(runtime, "release_memory", lambda: None)
    undetected = []
    for inject_fault in FAULT_INJECTORS:
        clear_graphs()
        if fault := inject_fault(model, runtime, tmp_path):
            with fault:
                if all(discrepancy.tolerance_ratio <= 1 for discrepancy in model.compare_with_reference(BATCH_SIZE)):
                    undetected.append(inject_fault.__name__)
    assert not undetected
    clear_graphs()
    assert require_agreement(model, BATCH_SIZE) <= 1


@pytest.mark.parametrize("batch_size", [1, 2, 5, 8, 128])
def test_generate_trial_batches_after_warm_up_covers_every_unit_in_a_new_order(batch_size):
    for unit_count in (4, 5):
        batches = list(agreement.generate_trial_batches(mock.Mock(warm_up_passes=3), unit_count, batch_size))
        assert {len(batch) for batch in batches[:-1]} == {batch_size}
        assert set(np.concatenate(batches[3:])) == set(range(unit_count))
        assert any(batch.tolist() != batches[2].tolist() for batch in batches[3:] if len(batch) == batch_size)


def test_compare_with_probe_noise_within_answer_tolerance_fails_on_differences(tiny_model):
    model = Scorer(tiny_model, precision="int8").model
    probe = generative.build_probe(model.runtime_config)
    spread = 2 * (probe.logliks - probe.logliks.mean(0))[:, :13].std()
    noise = np.random.default_rng(0).uniform(-spread, spread, probe.logliks.shape)
    noisy_probe = replace(probe, logliks=probe.logliks + noise)
    answers, _, _, differences = generative.compare_with_probe(model.backend, noisy_probe, None)
    assert answers.tolerance_ratio < 1 < differences.tolerance_ratio


def test_require_agreement_nan_output_raises(tiny_siglip):
    model = Scorer(tiny_siglip).model
    with (
        patch_graphs(model.backend.runtime, ("image",), change_outputs=lambda rows: [*rows[:-1], rows[-1] * np.nan]),
        pytest.raises(VadscoreError, match="first-run check failed"),
    ):
        require_agreement(model)


def test_run_first_run_check_caches_one_verdict_per_graph(tiny_siglip, tmp_path, monkeypatch):
    model = mock.Mock(runtime_config=RuntimeConfig(find_checkpoint(tiny_siglip), "onnx", "int8", "cpu"))
    monkeypatch.setenv("VADSCORE_CACHE", str(tmp_path))
    model.compare_with_reference.return_value = [agreement.Discrepancy(0.5, 1, "Off by 0.5")]
    run_first_run_check(model)
    model.compare_with_reference.return_value = [agreement.Discrepancy(2, 1, "Off by 2")]
    run_first_run_check(model)
    with pytest.raises(VadscoreError, match=r"Off by 2, and 1 is allowed.* Use fp32$"):
        run_first_run_check(model, graph_name="tokens", advice="Use fp32")


@pytest.mark.parametrize(("probe_key", "is_old_arithmetic"), [("answers", True), ("loglik", False)])
def test_get_metadata_fields_format_1_fp8_export_reports_old_arithmetic(
    probe_key, is_old_arithmetic, tiny_model, tmp_path
):
    directory = shutil.copytree(tiny_model, tmp_path / "export")
    Image.new("RGB", (2, 2)).save(directory / "probe.png")
    (directory / "probe.json").write_text(json.dumps({probe_key: []}))
    checkpoint = replace(find_checkpoint(tiny_model), directory=directory, exported_precision="fp8")
    fields = make_model(RuntimeConfig(checkpoint, "tensorrt", "fp8", "cpu"), Settings()).get_metadata_fields()
    assert fields.get("fp8_version") == (1 if is_old_arithmetic else None)


@pytest.mark.parametrize("shape", TINY_SHAPES)
def test_require_agreement_every_family_passes(shape):
    assert require_agreement(Scorer(random_checkpoint(shape), backend="torch").model) <= 1
