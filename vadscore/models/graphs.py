"""A checkpoint as its two graphs, which the torch backend runs and the exporter traces."""

from torch import nn

from vadscore.models.checkpoint import Checkpoint
from vadscore.models.decoder import Decoder
from vadscore.models.devices import explain_out_of_memory
from vadscore.models.precisions import PRECISIONS


def load_graphs(checkpoint: Checkpoint, precision: str, device: str) -> tuple[nn.Module, Decoder]:
    """Return the vision and language modules. For `fp8` and `int8` they are not yet quantised."""
    with explain_out_of_memory(f"the weights of {checkpoint.name}", device):
        stock = checkpoint.load_model(PRECISIONS[precision].dtype, device)
        return checkpoint.family.vision(stock).to(device).eval(), Decoder(stock, checkpoint.family).eval()
