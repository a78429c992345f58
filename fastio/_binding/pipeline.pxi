from cpython.buffer cimport PyBuffer_FillInfo
from libcpp.pair cimport pair
from libcpp.utility cimport move


cdef extern from "pipeline/batch_job.h" namespace "fastio" nogil:
    ctypedef const NativeWaveformStep* WaveformStepPointer "const fastio::WaveformStep*"
    ctypedef const NativeFeatureStep* FeatureStepPointer "const fastio::FeatureStep*"

    cdef cppclass NativeBufferPool "fastio::BufferPool":
        void trim()
        size_t idle_bytes()

    cdef cppclass NativeRowQueue "fastio::RowQueue":
        pass

    cdef cppclass Decoded:
        const float* samples
        int64_t count
        int sample_rate
        string error

    cdef struct Host:
        void* context
        cbool (*decode)(void*, void*, double, double, int, int, Decoded*) noexcept
        cbool (*measure)(void*, void*, int, AudioInfo*) noexcept
        cbool (*find_resampler)(void*, int, int, Filter, cbool, const NativeResampler**) noexcept
        cbool (*resample)(void*, const float*, int64_t, int, int, float*) noexcept
        cbool (*transform)(void*, void*, FrameRow) noexcept
        cbool (*recover)(void*, size_t, const string*) noexcept
        cbool (*allocate)(void*, size_t, size_t, void**) noexcept

    cdef struct StageSeconds:
        double open, read, decode, resample, augment, features, write

    cdef cppclass Worker:
        vector[const NativeResampler*] resamplers
        StageSeconds seconds

    cdef cppclass ClipAtRate:
        vector[WaveformStepPointer] steps_before_cut, steps_after_cut
        vector[pair[size_t, FeatureStepPointer]] feature_steps
        int64_t uncut_samples, output_samples
        SampleSpan cut
        double speed()

    cdef cppclass Clip:
        cbool look_up(SourceKey) except +raise_python_error
        void forget_key()
        cbool is_cached()
        void set_parts(vector[Part], vector[string]) except +raise_python_error
        vector[ClipAtRate] at_rates
        double cut_place

    cdef enum class ValueType:
        kFloat32

    cdef cppclass Slot:
        shared_ptr[NativeBufferPool] pool
        ValueType type
        int64_t samples_multiple

    cdef cppclass BuiltOutput:
        shared_ptr[void] values
        OutputShape shape
        int64_t width
        vector[int64_t] lengths, extents

    cdef enum class RowFault:
        kClip

    cdef cppclass RowOutcome:
        cbool is_dropped
        RowFault fault
        string error
        size_t clip
        void* part

    cdef cppclass NativeBatchJob "fastio::BatchJob":
        NativeBatchJob(vector[Slot], size_t, Host, NativeRowQueue&, size_t) except +raise_python_error
        void add_clip "clips.emplace_back"(NativeRecipe&) except +raise_python_error
        void run() except +raise_python_error
        void open() except +raise_python_error
        deque[Clip] clips
        vector[RowOutcome] rows
        vector[BuiltOutput] outputs
        Worker worker


# In RowFault's order.
cdef tuple FAULTS = ("clip", "side row", "rate")
# In ValueType's order. NumPy has no bfloat16, so its bits come as integers.
VALUE_TYPES = ("float32", "float16", "bfloat16")
cdef tuple ARRAY_TYPES = (np.dtype(np.float32), np.dtype(np.float16), np.dtype(np.int16))


cdef class BufferPool:
    cdef shared_ptr[NativeBufferPool] native

    def __cinit__(self):
        self.native.reset(new NativeBufferPool())

    def __reduce__(self):
        return BufferPool, ()

    def trim(self):
        self.native.get().trim()

    def idle_bytes(self):
        return self.native.get().idle_bytes()


cdef class RowQueue:
    """Jobs that have the same one help each other with batches of at least `min_bytes`."""

    cdef NativeRowQueue native
    cdef size_t min_bytes

    def __cinit__(self, size_t min_bytes):
        self.min_bytes = min_bytes

    def __reduce__(self):
        return RowQueue, (self.min_bytes,)


cdef class NativeBytes:
    """Lends memory to arrays. A pooled buffer stays out of its pool while any array views it."""

    cdef shared_ptr[void] pooled
    cdef void* start
    cdef Py_ssize_t size_bytes

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.start, self.size_bytes, False, flags)


cdef NativeBytes view_bytes(const void* start, Py_ssize_t size_bytes):
    cdef NativeBytes memory = NativeBytes.__new__(NativeBytes)
    memory.start, memory.size_bytes = <void*>start, size_bytes
    return memory


cdef view_floats(const float* start, int64_t count):
    return np.frombuffer(view_bytes(start, count * sizeof(float)), np.float32)


cdef class BatchJob:
    """One batch in the making; see csrc/pipeline/batch_job.h. Only `run` drops the GIL.

    A slot is (pool, value type, samples multiple). `host` is a fastio.pipeline.host.Host, whose
    `allocate` serves the slots that have None for a pool.
    """

    cdef unique_ptr[NativeBatchJob] native
    cdef list recipes, borrowed, array_types
    cdef object host, raised

    def __cinit__(
        self, slots, list recipes not None, size_t row_count, host, list resamplers,
        RowQueue queue not None,
    ):
        cdef vector[Slot] native_slots = vector[Slot](len(slots))
        cdef BufferPool pool
        cdef Recipe recipe
        cdef ClipResampler resampler
        if not row_count or len(recipes) % row_count:
            raise ValueError("every row needs the same number of clips")
        self.recipes, self.host = recipes, host
        self.borrowed, self.array_types = [resamplers, queue], []
        for index, (pool, type_name, samples_multiple) in enumerate(slots):
            number = VALUE_TYPES.index(type_name)
            if pool is not None:
                native_slots[index].pool = pool.native
            native_slots[index].type = <ValueType><int>number
            native_slots[index].samples_multiple = samples_multiple
            self.array_types.append(ARRAY_TYPES[number])
        cdef Host calls = Host(
            <void*>self, call_decode, call_measure, call_find_resampler, call_resample,
            call_transform, call_recover, call_allocate,
        )
        self.native.reset(
            new NativeBatchJob(native_slots, row_count, calls, queue.native, queue.min_bytes)
        )
        for recipe in recipes:
            self.native.get().add_clip(recipe.native)
        for resampler in resamplers:
            self.native.get().worker.resamplers.push_back(resampler.native.get())

    cdef Clip* clip(self, size_t index) except NULL:
        return &self.native.get().clips.at(index)

    def look_up(self, size_t clip, key):
        """Whether the cache serves the clip. What is computed is stored under this key."""
        return self.clip(clip).look_up(to_key(key))

    def forget_key(self, size_t clip):
        self.clip(clip).forget_key()

    def set_parts(self, size_t clip, parts, files=()):
        """Nothing is stored if one of `files` no longer has the change time of the key."""
        cdef Recipe recipe = self.recipes[clip]
        cdef vector[Part] native_parts
        cdef vector[string] paths
        for path in files:
            paths.push_back(PyUnicode_EncodeFSDefault(<str?>path))
        fill_parts(native_parts, parts, recipe.limits, recipe.bounds, self.borrowed)
        self.clip(clip).set_parts(move(native_parts), move(paths))

    def add_waveform_step(self, size_t clip, size_t branch, WaveformStep step, cbool is_after_cut):
        cdef ClipAtRate* at_rate = &self.clip(clip).at_rates.at(branch)
        self.borrowed.append(step)
        if is_after_cut:
            at_rate.steps_after_cut.push_back(step.native.get())
        else:
            at_rate.steps_before_cut.push_back(step.native.get())

    def add_feature_step(self, size_t clip, size_t branch, size_t output, FeatureStep step):
        self.borrowed.append(step)
        self.clip(clip).at_rates.at(branch).feature_steps.push_back(
            pair[size_t, FeatureStepPointer](output, &step.native)
        )

    def place_cut(self, size_t clip, double place):
        self.clip(clip).cut_place = place

    def drop(self, size_t row):
        self.native.get().rows.at(row).is_dropped = True

    def run(self, cbool only_opens=False):
        try:
            with nogil:
                if only_opens:
                    self.native.get().open()
                else:
                    self.native.get().run()
        except RuntimeError:
            if self.raised is None:
                raise
        try:
            if self.raised is not None:
                raise self.raised
        finally:
            self.raised = None

    def failures(self):
        """By row: the cause, the clip, the part if one is at fault, and the kind of fault."""
        cdef RowOutcome* outcome
        found = {}
        for row in range(self.native.get().rows.size()):
            outcome = &self.native.get().rows[row]
            if not outcome.error.empty():
                part = (<object>outcome.part)[0] if outcome.part else None
                found[row] = os.fsdecode(outcome.error), outcome.clip, part, FAULTS[<int>outcome.fault]
        return found

    def cached_count(self, rows):
        return sum([self.clip(row).is_cached() for row in rows])

    def sample_counts(self, clips, size_t branch=0):
        """The samples that each clip's outputs are of, at one of its recipe's rates."""
        return [self.clip(clip).at_rates.at(branch).output_samples for clip in clips]

    def cut(self, size_t clip):
        """Where the segment starts, and the length of what it was cut from."""
        cdef ClipAtRate* at_rate = &self.clip(clip).at_rates.at(0)
        return at_rate.cut.first, at_rate.uncut_samples

    def speed(self, size_t clip):
        """How much faster its steps play the clip."""
        return self.clip(clip).at_rates.at(0).speed()

    def stage_seconds(self):
        return self.native.get().worker.seconds

    def outputs(self):
        """(padded values, lengths, extents) for each slot; none if every row has failed."""
        cdef BuiltOutput* built
        cdef NativeBytes memory
        results = []
        for index in range(self.native.get().outputs.size()):
            built, dtype = &self.native.get().outputs[index], self.array_types[index]
            rows = built.lengths.size()
            count = rows * max(built.shape.bins, 1) * built.width
            memory = view_bytes(built.values.get(), count * dtype.itemsize)
            memory.pooled = built.values
            values = np.ndarray(padded_shape(built.shape, rows, built.width), dtype, memory)
            results.append((values, built.lengths, built.extents))
        return results

    cdef cbool keep(self, error) noexcept:
        self.raised = error
        return False


cdef cbool call_decode(
    void* context, void* handle, double offset, double crop, int channel, int rate, Decoded* out
) noexcept with gil:
    cdef BatchJob job = <BatchJob>context
    cdef const float[::1] samples
    try:
        part, limits = <object>handle
        decoded = job.host.decode(part[0], offset, crop, channel, rate, limits)
        if isinstance(decoded, str):
            out.error = os.fsencode(decoded)
            return True
        samples, out.sample_rate = decoded
        job.borrowed.append(decoded)
        out.samples, out.count = &samples[0], samples.shape[0]
        return True
    except BaseException as error:
        return job.keep(error)


cdef cbool call_measure(void* context, void* handle, int rate, AudioInfo* out) noexcept with gil:
    cdef BatchJob job = <BatchJob>context
    try:
        part, limits = <object>handle
        out.sample_rate, out.samples = job.host.measure(part[0], rate, limits)
        return True
    except BaseException as error:
        return job.keep(error)


cdef cbool call_find_resampler(
    void* context, int from_rate, int to_rate, Filter filter, cbool is_speed,
    const NativeResampler** out,
) noexcept with gil:
    cdef BatchJob job = <BatchJob>context
    cdef ClipResampler resampler
    try:
        resampler = job.host.find_resampler(from_rate, to_rate, RESAMPLERS[<int>filter], is_speed)
        job.borrowed.append(resampler)
        out[0] = native_of(resampler)
        return True
    except BaseException as error:
        return job.keep(error)


cdef cbool call_resample(
    void* context, const float* samples, int64_t count, int from_rate, int to_rate, float* out
) noexcept with gil:
    cdef BatchJob job = <BatchJob>context
    try:
        converted = job.host.resample(view_floats(samples, count), from_rate, to_rate)
        view_floats(out, len(converted))[:] = converted
        return True
    except BaseException as error:
        return job.keep(error)


cdef cbool call_transform(void* context, void* function, FrameRow row) noexcept with gil:
    try:
        values = view_floats(row.values, max(row.bins, 1) * row.width)
        if row.time_major:
            values = values.reshape(row.width, row.bins)[: row.frames]
        elif row.bins:
            values = values.reshape(row.bins, row.width)[:, : row.frames]
        else:
            values = values[: row.frames]
        # A copy, which the function may keep, and whose strides do not follow the batch's width.
        values[...] = (<object>function)(values.copy())
        return True
    except BaseException as error:
        return (<BatchJob>context).keep(error)


cdef cbool call_allocate(void* context, size_t slot, size_t size_bytes, void** out) noexcept with gil:
    cdef BatchJob job = <BatchJob>context
    try:
        out[0] = <void*><size_t>job.host.allocate(slot, size_bytes)
        return True
    except BaseException as error:
        return job.keep(error)


cdef cbool call_recover(void* context, size_t clip, const string* damage) noexcept with gil:
    cdef BatchJob job = <BatchJob>context
    try:
        job.host.recover(job, clip, os.fsdecode(damage[0]))
        return True
    except BaseException as error:
        return job.keep(error)
