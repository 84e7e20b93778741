"""Exports checkpoints to ONNX graphs and TensorRT engines, and loads graphs on the CPU.

`directory.get_graph_directory` is the entry point for runtimes, and `sessions.create_cpu_session` loads a graph.
"""
