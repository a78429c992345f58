from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport memset, strcmp


cdef extern from "features/front_end.h" namespace "fastio" nogil:
    const int kMaxHeads

    cdef enum class Edge:
        pass

    cdef struct WaveformSettings:
        double scale, peak, standardize_epsilon
        int64_t fixed_samples, zero_pad, zero_pad_multiple, min_samples

    cdef enum class StackEdges:
        pass

    cdef struct Stacking:
        int frames, stride
        StackEdges edges

    cdef struct SpectrumSettings:
        int n_fft, window_length, hop_length, left_pad
        Edge edge
        float signal_preemphasis
        double frame_preemphasis
        cbool remove_dc, measure_energy, wide_fft, take_root
        float power_epsilon

    cdef struct HeadSettings:
        int mel_count
        float log_scale, log_add, log_floor, dynamic_range
        int cepstrum_count
        cbool energy_first
        float energy_floor
        cbool normalize
        float normalize_epsilon, variance_epsilon, mean, inverse_std
        cbool time_major
        float pad_value

    cdef struct HeadOutput:
        float* values
        int64_t width
        cbool stays_in_cache

    cdef struct OutputShape:
        int bins
        cbool time_major

    cdef cppclass NativeFrontEnd "fastio::FrontEnd":
        NativeFrontEnd(WaveformSettings, float) except +raise_python_error
        NativeFrontEnd(
            WaveformSettings, SpectrumSettings, int64_t, const double*, int, Stacking
        ) except +raise_python_error
        void add_head(
            HeadSettings, const float*, const float*, const float*
        ) except +raise_python_error
        int output_count()
        OutputShape output_shape(int)
        int64_t frame_count(int64_t) except +raise_python_error
        void compute(const float*, int64_t, const HeadOutput*) except +raise_python_error


MAX_HEADS = kMaxHeads
# A result up to this size is still in the cache when its caller goes on with it.
cdef Py_ssize_t MAX_CACHED_BYTES = 2 << 20
cdef object empty_array = np.empty, FLOAT32 = np.dtype(np.float32)


cdef tuple padded_shape(OutputShape shape, int64_t rows, int64_t width):
    if shape.bins == 0:
        return rows, width
    if shape.time_major:
        return rows, width, shape.bins
    return rows, shape.bins, width


cdef const float* checked_table(const float[:, ::1] table, int rows, int columns) except? NULL:
    if rows == 0:
        return NULL
    if table is None or table.shape[0] != rows or table.shape[1] != columns:
        raise ValueError(f"expected a table of {rows} x {columns}")
    return &table[0, 0]


cdef class FrontEnd:
    """Settings are dicts of the fields in csrc/features/plan.h, already validated."""

    cdef unique_ptr[NativeFrontEnd] native
    cdef int bins, stacked_frames

    @staticmethod
    def of_waveform(WaveformSettings waveform, float pad_value):
        cdef FrontEnd self = FrontEnd.__new__(FrontEnd)
        self.native.reset(new NativeFrontEnd(waveform, pad_value))
        return self

    @staticmethod
    def of_spectrum(
        WaveformSettings waveform,
        SpectrumSettings spectrum,
        int64_t frame_count_bias,
        const double[::1] window not None,
        int frame_multiple,
        Stacking stacking,
    ):
        if not 0 < window.shape[0] == spectrum.window_length <= spectrum.n_fft:
            raise ValueError("the window does not fit the transform")
        if min(frame_multiple, stacking.frames, stacking.stride) < 1:
            raise ValueError("counts of frames must be positive")
        cdef FrontEnd self = FrontEnd.__new__(FrontEnd)
        self.native.reset(
            new NativeFrontEnd(
                waveform, spectrum, frame_count_bias, &window[0], frame_multiple, stacking
            )
        )
        self.stacked_frames = stacking.frames
        self.bins = spectrum.n_fft // 2 + 1
        return self

    def add_head(
        self,
        HeadSettings head,
        const float[:, ::1] mel,
        const float[:, ::1] dct,
        const float[:, ::1] statistics,
    ):
        cdef int values = (head.cepstrum_count or head.mel_count or self.bins) * self.stacked_frames
        self.native.get().add_head(
            head,
            checked_table(mel, head.mel_count, self.bins),
            checked_table(dct, head.cepstrum_count, head.mel_count or self.bins),
            checked_table(statistics, 0 if statistics is None else 2, values),
        )

    def frame_count(self, int64_t samples):
        return self.native.get().frame_count(samples)

    def compute(self, waveforms):
        """The one output, for each waveform of a C-contiguous float32 array `[..., samples]`.

        It takes plain buffers, since memory views would cost a twentieth of a clip's time.
        """
        cdef NativeFrontEnd* native = self.native.get()
        if native.output_count() != 1:
            raise ValueError("compute needs exactly one output")
        cdef Py_buffer source, target
        cdef int64_t row, rows, samples
        cdef HeadOutput output
        memset(&target, 0, sizeof(target))
        PyObject_GetBuffer(waveforms, &source, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
        try:
            if source.ndim == 0 or strcmp(source.format, "f") != 0:
                raise ValueError("compute takes float32 samples")
            samples = source.shape[source.ndim - 1]
            output.width = native.frame_count(samples)
            rows = source.len // source.itemsize // samples
            leading = tuple([source.shape[axis] for axis in range(source.ndim - 1)])
            shape = leading + padded_shape(native.output_shape(0), rows, output.width)[1:]
            result = empty_array(shape, FLOAT32)
            PyObject_GetBuffer(result, &target, PyBUF_C_CONTIGUOUS)
            output.stays_in_cache = target.len <= MAX_CACHED_BYTES
            with nogil:
                for row in range(rows):
                    output.values = <float*>(<char*>target.buf + row * (target.len // rows))
                    native.compute(<const float*>source.buf + row * samples, samples, &output)
            return result
        finally:
            PyBuffer_Release(&target)
            PyBuffer_Release(&source)
