from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdint cimport int16_t, int32_t
from libc.string cimport memcpy


cdef extern from "batch/batch_job.h" namespace "fastio" nogil:
    cdef cppclass BufferPool:
        void trim()
        size_t idle_bytes()

    ctypedef void (*TrackFunction)(
        const float*, int64_t, const float*, int64_t, const double*, int64_t, float*, int64_t
    ) noexcept

    cdef cppclass Track:
        TrackFunction function
        vector[float] table
        vector[double] settings

    cdef cppclass RecipeOutput "fastio::Recipe::Output":
        OutputShape shape
        shared_ptr[BufferPool] pool
        shared_ptr[NativeStore] store
        cbool float16
        float pad_value

    cdef cppclass NativeRecipe "fastio::Recipe":
        int sample_rate
        AudioLimits limits
        vector[RecipeOutput] outputs
        vector[const NativeFrontEnd*] length_judges
        shared_ptr[NativeStore] audio_store
        void add(const NativeFrontEnd*, vector[int64_t]) except +raise_python_error
        void add_track(const NativeFrontEnd*, int64_t, Track) except +raise_python_error
        int64_t segment_samples, segment_step
        int64_t output_samples(int64_t)

    cdef enum class RowState:
        kNeedsSource, kCached, kUnopened, kNative, kSupplied, kNeedsDecoder, kNeedsResampling, kFailed

    cdef cppclass Row:
        AudioSource source
        double offset_seconds, duration_seconds, segment_place
        int channel
        RowState state
        string error
        int sample_rate "info.sample_rate"
        int64_t sample_count "span.count"
        vector[float] unresampled
        void forget_key "key.reset"()
        void set_key "key.emplace"(EntryKey)

    cdef cppclass BuiltOutput:
        shared_ptr[float] values
        int64_t width
        vector[int64_t] lengths, extents

    cdef cppclass NativeBatchJob "fastio::BatchJob":
        NativeBatchJob(NativeRecipe&, size_t) except +raise_python_error
        void look_up(size_t, EntryKey) except +raise_python_error
        void supply(size_t, const float*, int64_t) except +raise_python_error
        cbool run(cbool) except +raise_python_error
        SampleSpan cut(Row&)
        vector[const NativeResampler*] resamplers
        vector[Row] rows
        vector[BuiltOutput] outputs
        double open_seconds, decode_seconds, resample_seconds, feature_seconds
        double read_seconds, write_seconds
        vector[string] damage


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

    def add_track(self, FrontEnd like not None, int64_t width_multiple, function, table, settings):
        """`function` has the `address` of a TrackFunction."""
        cdef Track track
        self.front_ends.append((like, function))
        track.function = <TrackFunction><size_t>function.address
        track.table, track.settings = table, settings
        self.native.add_track(like.native.get(), width_multiple, track)

    def cut_segments(self, int64_t samples, int64_t step):
        if samples < 1 or step < 1:
            raise ValueError("a segment and its step need at least one sample")
        self.native.segment_samples, self.native.segment_step = samples, step

    def require_lengths_of(self, Recipe other not None):
        """Fails the clips that are too short or too long for `other`."""
        self.front_ends += other.front_ends
        for index in range(other.native.length_judges.size()):
            self.native.length_judges.push_back(other.native.length_judges[index])

    def keep_audio_in(self, Store store not None):
        self.native.audio_store = store.native

    def keep_output_in(self, size_t index, Store store not None, cbool float16, float pad_value):
        if index >= self.native.outputs.size():
            raise IndexError(index)
        cdef RecipeOutput* output = &self.native.outputs[index]
        output.store, output.float16, output.pad_value = store.native, float16, pad_value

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

    def __cinit__(self, Recipe recipe not None, offsets, crop_seconds, channels):
        self.recipe = recipe
        self.borrowed = []
        self.native.reset(new NativeBatchJob(recipe.native, len(offsets)))
        cdef Row* row
        for index in range(len(offsets)):
            row = self.row(index)
            row.offset_seconds = offsets[index]
            row.duration_seconds = crop_seconds[index]
            row.channel = channels[index]

    cdef Row* row(self, size_t index) except NULL:
        return &self.native.get().rows.at(index)

    def look_up(self, const uint64_t[:, ::1] keys not None, rows):
        """Seeks `keys[rows[i]]` for each row `i` that needs a source."""
        for index in self.rows_in(RowState.kNeedsSource):
            self.native.get().look_up(index, key_in(keys, rows[index]))

    def store_under(self, size_t index, key):
        """Changes the key that the row was looked up by. None keeps it out of the cache."""
        if key is None:
            self.row(index).forget_key()
        else:
            self.row(index).set_key(to_key(key))

    def set_sources(self, indices, sources):
        cdef Row* row
        for index, source in zip(indices, sources, strict=True):
            self.borrowed.append(source)
            row = self.row(index)
            fill_source(row.source, source)
            row.state = RowState.kUnopened
            row.error.clear()

    def supply(self, size_t index, const float[::1] samples not None):
        self.borrowed.append(samples)
        self.native.get().supply(index, &samples[0], samples.shape[0])

    def resample_with(self, list resamplers):
        cdef ClipResampler resampler
        self.borrowed += resamplers
        for resampler in resamplers:
            self.native.get().resamplers.push_back(resampler.native.get())

    def drop(self, size_t index):
        self.row(index).state = RowState.kFailed
        self.row(index).error.clear()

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

    def damage(self):
        """The cache entries that were rejected, each with the cause."""
        return [os.fsdecode(cause) for cause in self.native.get().damage]

    def damage_of(self, size_t index):
        """Why a row that needs a source lost its cache entry; empty if it had none."""
        return os.fsdecode(self.row(index).error)

    def cached_rows(self):
        return self.rows_in(RowState.kCached)

    def rows_without_source(self):
        return self.rows_in(RowState.kNeedsSource)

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
        """For each row, the samples that its outputs are of."""
        return [
            self.recipe.native.output_samples(self.row(index).sample_count)
            for index in range(self.native.get().rows.size())
        ]

    def place_segments(self, places):
        for index, place in enumerate(places):
            self.row(index).segment_place = place

    def cut(self, size_t index):
        """The row's first sample, how many of the clip's it has, and the clip's length."""
        cdef SampleSpan span = self.native.get().cut(self.row(index)[0])
        return span.first, span.count, self.row(index).sample_count

    def stage_seconds(self):
        cdef NativeBatchJob* job = self.native.get()
        return {
            "open": job.open_seconds,
            "read": job.read_seconds,
            "decode": job.decode_seconds,
            "resample": job.resample_seconds,
            "features": job.feature_seconds,
            "write": job.write_seconds,
        }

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
