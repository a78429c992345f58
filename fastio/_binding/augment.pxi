from libc.stdint cimport uintptr_t


cdef extern from "augment/random.h" nogil:
    uint64_t native_random_bits "fastio::random_bits"(uint64_t, uint64_t)


cdef extern from "augment/levels.h" namespace "fastio" nogil:
    cdef struct Biquad:
        double b0, b1, b2, a1, a2

    cdef struct NoiseMix:
        double amplitude_ratio, place
        cbool repeats

    SampleSpan native_loud_span "fastio::loud_span"(
        const float*, int64_t, int64_t, int64_t, double
    ) except +raise_python_error


cdef extern from "augment/codecs.h" namespace "fastio" nogil:
    cdef enum class CodecName:
        kMuLaw

    cdef cppclass CodecSettings:
        CodecName name
        int sample_rate
        double strength
        vector[uintptr_t] functions


cdef extern from "augment/masks.h" namespace "fastio" nogil:
    cdef struct FrameRow:
        float* values
        int64_t width, frames
        int bins
        cbool time_major

    cdef struct MaskSettings:
        double p
        int64_t time_warp, freq_masks, time_masks
        double freq_width, time_width
        cbool is_time_width_relative
        double max_time_fraction, fill

    const int kWarpTaps
    void draw_masks(const MaskSettings&, uint64_t, int64_t, int, int64_t*, int64_t*, int64_t*)
    void warp_taps(int64_t, const int64_t*, int64_t*, float*)


# In CodecName's order.
cdef tuple CODEC_NAMES = ("mulaw", "alaw", "opus", "mp3", "gsm")


def random_bits(uint64_t key, int64_t number):
    """Output `number` of SplitMix64 from `key`."""
    return native_random_bits(key, <uint64_t>number)


def loud_span(const float[::1] clip not None, int64_t frame, int64_t hop, double top_db):
    """The first sample, and the end, of the frames within `top_db` of the loudest."""
    cdef SampleSpan span
    if not (clip.shape[0] and 0 < hop <= frame):
        raise ValueError("frames must cover a clip that has samples")
    with nogil:
        span = native_loud_span(&clip[0], clip.shape[0], frame, hop, top_db)
    return span.first, span.first + span.count


cdef class Masking:
    """SpecAugment's settings; see csrc/augment/masks.h."""

    cdef MaskSettings native

    def __cinit__(self, MaskSettings settings):
        self.native = settings

    def __reduce__(self):
        return Masking, (self.native,)

    def draw(self, const int64_t[::1] lengths not None, int bins, keys):
        """The warps `[B, 2]`, and the spans of bins and of frames `[B, masks, 2]`."""
        rows = lengths.shape[0]
        drawn = (
            np.empty((rows, 2), np.int64),
            np.empty((rows, self.native.freq_masks, 2), np.int64),
            np.empty((rows, self.native.time_masks, 2), np.int64),
        )
        cdef int64_t[:, ::1] warps = drawn[0]
        cdef int64_t[:, :, ::1] of_bins = drawn[1], of_frames = drawn[2]
        cdef Py_ssize_t row
        for row in range(rows):
            draw_masks(
                self.native, keys[row], lengths[row], bins,
                &warps[row, 0], &of_bins[row, 0, 0], &of_frames[row, 0, 0],
            )
        return drawn


def batch_warp_taps(const int64_t[::1] lengths not None, const int64_t[:, ::1] warps not None):
    """Sources and weights, `[B, longest, 4]`. Unwarped frames and padding stand for themselves."""
    cdef Py_ssize_t row, rows = lengths.shape[0]
    if warps.shape[0] != rows or warps.shape[1] != 2:
        raise ValueError("each row needs one warp")
    shape = rows, max(lengths), kWarpTaps
    taps = np.empty(shape, np.int64), np.zeros(shape, np.float32)
    taps[0][:], taps[1][..., 0] = np.arange(shape[1])[:, None], 1
    cdef int64_t[:, :, ::1] sources = taps[0]
    cdef float[:, :, ::1] weights = taps[1]
    for row in range(rows):
        if warps[row, 0] != warps[row, 1]:
            warp_taps(lengths[row], &warps[row, 0], &sources[row, 0, 0], &weights[row, 0, 0])
    return taps
