# cython: boundscheck=False, wraparound=False, auto_pickle=False
"""The one binding to csrc/: checks buffers, drops the GIL and translates errors."""

from libc.stdint cimport int64_t, uint8_t
from libcpp cimport bool as cbool
from libcpp.memory cimport unique_ptr
from libcpp.string cimport string
from libcpp.vector cimport vector

import numpy as np

include "_binding/errors.pxi"
include "_binding/simd.pxi"
include "_binding/audio.pxi"
include "_binding/celt.pxi"
include "_binding/resampling.pxi"
include "_binding/features.pxi"
include "_binding/cache.pxi"
include "_binding/augment.pxi"
include "_binding/steps.pxi"
include "_binding/recipe.pxi"
include "_binding/pipeline.pxi"
include "_binding/padding.pxi"
include "_binding/packing.pxi"
include "_binding/columns.pxi"
include "_binding/timed.pxi"
