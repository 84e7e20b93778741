# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The compiled loops. They do not validate their arguments; the Python modules that call them do."""

from libc.math cimport INFINITY, NAN, log1p
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

import numpy as np

include "_ties.pxi"
include "_bootstrap.pxi"
