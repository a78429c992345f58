from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdint cimport int16_t, int32_t
from libc.string cimport memcpy
from libcpp.memory cimport shared_ptr


cdef extern from "batch/batch_job.h" namespace "fastio" nogil:
    cdef cppclass BufferPool:
        void trim()
        size_t idle_bytes()

    cdef cppclass RecipeOutput "fastio::Recipe::Output":
        OutputShape shape
        shared_ptr[BufferPool] pool

    cdef cppclass NativeRecipe "fastio::Recipe":
        int sample_rate
        AudioLimits limits
        vector[RecipeOutput] outputs
        void add(const NativeFrontEnd*, vector[int64_t]) except +raise_python_error

    cdef enum class RowState:
        kUnopened, kNative, kSupplied, kNeedsDecoder, kNeedsResampling, kFailed

    cdef cppclass Row:
        AudioSource source
        double offset_seconds, duration_seconds
        int channel
        RowState state
        string error
        int sample_rate "info.sample_rate"
        int64_t sample_count "span.count"
        vector[float] unresampled

    cdef cppclass BuiltOutput:
        shared_ptr[float] values
        int64_t width
        vector[int64_t] lengths, extents

    cdef cppclass NativeBatchJob "fastio::BatchJob":
        NativeBatchJob(NativeRecipe&, size_t) except +raise_python_error
        void supply(size_t, const float*, int64_t) except +raise_python_error
        cbool run(cbool) except +raise_python_error
        vector[Row] rows
        vector[BuiltOutput] outputs
        double open_seconds, decode_seconds, feature_seconds


cdef class PooledBytes:
    """Keeps a buffer out of its pool while any array views it."""

    cdef shared_ptr[float] values
    cdef Py_ssize_t size_bytes

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.values.get(), self.size_bytes, False, flags)


cdef class Recipe:
    """The outputs of each (front end, width multiples), in order, with their buffer pools."""

    cdef NativeRecipe native
    cdef list front_ends

    def __cinit__(self, front_ends, int sample_rate, limits):
        cdef FrontEnd front_end
        self.front_ends = list(front_ends)
        self.native.sample_rate = sample_rate
        self.native.limits = to_audio_limits(limits)
        for front_end, width_multiples in self.front_ends:
            self.native.add(front_end.native.get(), width_multiples)

    def trim(self):
        for index in range(self.native.outputs.size()):
            self.native.outputs[index].pool.get().trim()

    def idle_bytes(self):
        total = 0
        for index in range(self.native.outputs.size()):
            total += self.native.outputs[index].pool.get().idle_bytes()
        return total


cdef class BatchJob:
    """One batch in the making. Only `run` drops the GIL."""

    cdef unique_ptr[NativeBatchJob] native
    cdef Recipe recipe
    cdef list borrowed

    def __cinit__(self, Recipe recipe not None, sources, offsets, crop_seconds, channels):
        self.recipe = recipe
        self.borrowed = list(sources)
        self.native.reset(new NativeBatchJob(recipe.native, len(self.borrowed)))
        cdef Row* row
        for index, source in enumerate(self.borrowed):
            row = self.row(index)
            fill_source(row.source, source)
            row.offset_seconds = offsets[index]
            row.duration_seconds = crop_seconds[index]
            row.channel = channels[index]

    cdef Row* row(self, size_t index) except NULL:
        return &self.native.get().rows.at(index)

    def supply(self, size_t index, const float[::1] samples not None):
        self.borrowed.append(samples)
        self.native.get().supply(index, &samples[0], samples.shape[0])

    def drop(self, size_t index):
        self.row(index).state = RowState.kFailed

    def run(self, cbool skip_failures):
        cdef cbool built
        with nogil:
            built = self.native.get().run(skip_failures)
        return built

    cdef list rows_in(self, RowState state):
        return [i for i in range(self.native.get().rows.size()) if self.row(i).state == state]

    def failures(self):
        """The cause for each row that native code failed."""
        return {
            index: self.row(index).error.decode(errors="replace")
            for index in self.rows_in(RowState.kFailed)
            if not self.row(index).error.empty()
        }

    def rows_to_decode(self):
        return self.rows_in(RowState.kNeedsDecoder)

    def rows_to_resample(self):
        return self.rows_in(RowState.kNeedsResampling)

    def unresampled(self, size_t index):
        cdef Row* row = self.row(index)
        samples = np.empty(row.unresampled.size(), np.float32)
        cdef float[::1] view = samples
        if view.shape[0]:
            memcpy(&view[0], row.unresampled.data(), view.shape[0] * sizeof(float))
        return samples, row.sample_rate

    def sample_counts(self):
        return [self.row(index).sample_count for index in range(self.native.get().rows.size())]

    def stage_seconds(self):
        cdef NativeBatchJob* job = self.native.get()
        return job.open_seconds, job.decode_seconds, job.feature_seconds

    def outputs(self):
        """(padded values, lengths, extents) for each output of the recipe."""
        cdef BuiltOutput* built
        cdef OutputShape shape
        cdef PooledBytes memory
        results = []
        for index in range(self.native.get().outputs.size()):
            built = &self.native.get().outputs[index]
            shape = self.recipe.native.outputs[index].shape
            rows = built.lengths.size()
            memory = PooledBytes.__new__(PooledBytes)
            memory.values = built.values
            memory.size_bytes = rows * max(shape.bins, 1) * built.width * sizeof(float)
            values = np.ndarray(padded_shape(shape, rows, built.width), np.float32, memory)
            results.append((values, built.lengths, built.extents))
        return results


ctypedef fused padded_number:
    float
    int64_t


def fill_padding(padded_number[:, :, ::1] values not None, extents, int unit, padded_number value):
    """Sets `values[row, :, extent * unit:]`. NumPy would drop the GIL once for each row."""
    cdef Py_ssize_t row, line, column, start
    for row in range(values.shape[0]):
        start = max(extents[row] * unit, 0)
        for line in range(values.shape[1]):
            for column in range(start, values.shape[2]):
                values[row, line, column] = value


ctypedef fused token_id:
    int16_t
    int32_t
    int64_t


def pad_tokens(
    const token_id[::1] ids not None, const int64_t[:, ::1] spans not None, rows, int64_t pad_id
):
    """`ids[start:end]` for the spans of `rows`, as int64 `[rows, longest]`, and their lengths."""
    cdef Py_ssize_t row, position, column, start, length
    lengths = []
    for row in rows:
        if not (0 <= row < spans.shape[0] and 0 <= spans[row, 0] <= spans[row, 1] <= ids.shape[0]):
            raise IndexError(f"row {row} has no tokens")
        lengths.append(spans[row, 1] - spans[row, 0])
    result = np.empty((len(lengths), max(lengths, default=0)), np.int64)
    cdef int64_t[:, ::1] padded = result
    for position, row in enumerate(rows):
        start, length = spans[row, 0], lengths[position]
        for column in range(padded.shape[1]):
            padded[position, column] = ids[start + column] if column < length else pad_id
    return result, lengths
