"""The command on a running Ray cluster of several nodes, all on loopback. Their GPUs are only Ray resources."""

import subprocess
import sys

import numpy as np
import psutil

from tests.servers import wait_until, write_looped_clip
from vadscore import Scorer, open_run
from vadscore.engine.cluster.nodes import restrict_to_loopback


def test_score_command_lost_node_matches_single_process(tiny_model, tmp_path, monkeypatch):
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "98,99")  # Ray may assign these, and no machine has them.

    for name, seconds in ("a", 200), ("b", 201):
        write_looped_clip(tmp_path / "videos" / f"{name}.mp4", seconds)
    Scorer(tiny_model).score_into(tmp_path / "local", tmp_path / "videos")
    run = tmp_path / "run"
    node_options = {"object_store_memory": 80 << 20}
    with restrict_to_loopback():
        nodes = Cluster(
            initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **node_options}
        )
        try:
            lost_node, _ = (nodes.add_node(num_cpus=1, num_gpus=1, **node_options) for _ in range(2))
            command = [sys.executable, "-m", "vadscore", "score", tmp_path / "videos", "--out", run]
            command += ["--model", tiny_model, "--ray", nodes.address]
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as driver:
                raylet = psutil.Process(lost_node.all_processes["raylet"][0].process.pid)
                wait_until(lambda: any("_Worker.score" in "".join(child.cmdline()) for child in raylet.children()))
                nodes.remove_node(lost_node)
                try:
                    stdout, stderr = driver.communicate(timeout=200)
                finally:
                    driver.kill()
        finally:
            nodes.shutdown()
    assert driver.returncode == 0, stderr
    assert "in 2 Ray workers" in stderr and "A Ray worker died" in stderr and "raylet" not in stdout
    np.testing.assert_array_equal(open_run(run).answers().loglik, open_run(tmp_path / "local").answers().loglik)
