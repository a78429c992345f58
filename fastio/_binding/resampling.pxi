cdef extern from "audio/clip_resampler.h" namespace "fastio" nogil:
    cdef enum class Filter:
        kSoxr

    const int kEveryBandRate

    cdef struct BlockShape:
        int points
        int margin

    cdef struct ClipSpan:
        const float* samples
        SampleSpan span
        int64_t clip_samples

    cdef cppclass NativeResampler "fastio::ClipResampler":
        int64_t converted_samples(int64_t)
        void run(ClipSpan, SampleSpan, float*) except +raise_python_error

    cdef cppclass SoxrResampler(NativeResampler):
        SoxrResampler(
            int, int, BlockShape, BlockShape, const vector[float]&, vector[vector[float]]
        ) except +raise_python_error

    cdef cppclass SincResampler(NativeResampler):
        SincResampler(int, int) except +raise_python_error
        SincResampler(int, int, int, const float*) except +raise_python_error


# In Filter's order.
RESAMPLERS = ("soxr", "torchaudio")
EVERY_BAND_RATE = kEveryBandRate


cdef class ClipResampler:
    """See csrc/audio/clip_resampler.h."""

    cdef unique_ptr[NativeResampler] native

    @staticmethod
    def like_soxr(
        int from_rate,
        int to_rate,
        input_shape,
        output_shape,
        vector[float] gains,
        vector[vector[float]] start,
    ):
        """Each shape is `(points, margin)`."""
        cdef ClipResampler self = ClipResampler()
        cdef BlockShape source = BlockShape(input_shape[0], input_shape[1])
        cdef BlockShape target = BlockShape(output_shape[0], output_shape[1])
        self.native.reset(new SoxrResampler(from_rate, to_rate, source, target, gains, start))
        return self

    @staticmethod
    def like_torchaudio(int from_rate, int to_rate):
        cdef ClipResampler self = ClipResampler()
        self.native.reset(new SincResampler(from_rate, to_rate))
        return self

    @staticmethod
    def of_kernel(int in_period, const float[:, ::1] kernel not None):
        """From the `kernel` of torchaudio's Resample: `[out_period, in_period + 2 * width]`."""
        cdef int out_period = kernel.shape[0], width = (kernel.shape[1] - in_period) // 2
        if min(in_period, out_period, width) < 1 or kernel.shape[1] != in_period + 2 * width:
            raise ValueError("the kernel does not fit the period")
        cdef ClipResampler self = ClipResampler()
        self.native.reset(new SincResampler(in_period, out_period, width, &kernel[0, 0]))
        return self

    def run(self, const float[:, ::1] clips not None):
        """Converts each row."""
        cdef int64_t row, count = clips.shape[1]
        cdef SampleSpan whole = SampleSpan(0, self.native.get().converted_samples(count))
        converted = np.empty((clips.shape[0], whole.count), np.float32)
        cdef float[:, ::1] out = converted
        cdef ClipSpan clip = ClipSpan(NULL, SampleSpan(0, count), count)
        with nogil:
            for row in range(clips.shape[0] if count else 0):
                clip.samples = &clips[row, 0]
                self.native.get().run(clip, whole, &out[row, 0])
        return converted
