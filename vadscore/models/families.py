"""The module and class for each `model_type`. Importing this loads neither torch nor transformers."""

FAMILIES = {
    "smolvlm": "smolvlm.SmolVLM",
    "internvl": "internvl.InternVL",
    "qwen3_vl": "qwen3_vl.Qwen3VL",
    "qwen2_5_vl": "qwen2_5_vl.Qwen25VL",
    "llava_onevision": "llava_onevision.LlavaOnevision",
}
