"""The names of decoders and samplings. This module has no imports, so that the command line starts quickly."""

DECODERS = ("auto", "pyav", "nvdec")
SAMPLINGS = {
    "grid": (-144, -96, -64, -16, 16, 64, 96, 144),
    "even": (-150, -107, -65, -22, 21, 64, 106, 149),
}
"""The offsets of a generative model's frames from the centre of the unit."""
