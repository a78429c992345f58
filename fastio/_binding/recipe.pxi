cdef extern from "pipeline/recipe.h" namespace "fastio" nogil:
    ctypedef void (*TrackFunction)(
        const float*, int64_t, const float*, int64_t, const double*, int64_t, float*, int64_t
    ) noexcept

    cdef cppclass Track:
        TrackFunction function
        vector[float] table
        vector[double] settings

    cdef cppclass Output:
        const NativeFrontEnd* front_end
        OutputShape shape
        int64_t width_multiple
        float pad_value
        shared_ptr[NativeStore] store
        cbool stores_float16
        Track track

    cdef cppclass Branch:
        int sample_rate
        vector[Output] outputs
        vector[const NativeFrontEnd*] length_judges
        shared_ptr[NativeStore] audio_store
        int64_t segment_samples, segment_step
        Filter filter
        cbool refuses_other_rates

    cdef enum class SegmentFill:
        kNone

    cdef cppclass NativeRecipe "fastio::Recipe":
        vector[Branch] branches
        SegmentFill segment_fill
        cbool stores_after_steps


cdef extern from "features/energy.h" namespace "fastio" nogil:
    void frame_energies(
        const float*, int64_t, const float*, int64_t, const double*, int64_t, float*, int64_t
    )


# In SegmentFill's order.
cdef tuple SEGMENT_FILLS = (None, "zeros", "repeat")


def energy_function():
    """The address of the TrackFunction of energy."""
    return <size_t>frame_energies


def run_track(
    size_t address, const float[::1] clip, const float[::1] table, const double[::1] settings,
    int64_t frames,
):
    """Calls a TrackFunction."""
    values = np.empty(frames, np.float32)
    cdef float[::1] out = values
    with nogil:
        (<TrackFunction>address)(
            &clip[0], clip.shape[0], &table[0], table.shape[0], &settings[0], settings.shape[0],
            &out[0], frames,
        )
    return values


cdef class Recipe:
    """Built a branch at a time: each method adds to the latest branch."""

    cdef NativeRecipe native
    cdef object limits
    cdef AudioLimits bounds
    cdef list borrowed

    def __cinit__(self, limits, *, segment_fill, cbool stores_after_steps):
        self.limits, self.bounds, self.borrowed = limits, to_audio_limits(limits), []
        self.native.segment_fill = <SegmentFill><int>SEGMENT_FILLS.index(segment_fill)
        self.native.stores_after_steps = stores_after_steps

    def add_branch(self, int sample_rate, Store audio_store, int64_t segment_samples, int64_t step):
        if segment_samples < 0 or step < 1:
            raise ValueError("a segment's step needs at least one sample")
        self.native.branches.resize(self.native.branches.size() + 1)
        cdef Branch* branch = self.branch()
        branch.sample_rate = sample_rate
        branch.segment_samples, branch.segment_step = segment_samples, step
        if audio_store is not None:
            branch.audio_store = audio_store.native

    def set_resampler(self, name):
        """None refuses the clips that would need one."""
        self.branch().refuses_other_rates = name is None
        self.branch().filter = <Filter><int>RESAMPLERS.index(name or "soxr")

    def require_lengths_of(self, FrontEnd front_end not None):
        """Fails the clips that are too short or too long for it."""
        self.borrowed.append(front_end)
        self.branch().length_judges.push_back(front_end.native.get())

    def add_outputs(self, FrontEnd front_end not None, settings):
        """For each output of the front end: (width multiple, pad value, store, is float16)."""
        if len(settings) != front_end.native.get().output_count():
            raise ValueError("each output of the front end needs its settings")
        self.require_lengths_of(front_end)
        for head, each in enumerate(settings):
            self.add(front_end, front_end.native.get().output_shape(head), each)

    def add_track(self, FrontEnd like not None, settings, size_t address, table, kernel_settings):
        """`address` is that of a TrackFunction which is never freed."""
        self.require_lengths_of(like)
        cdef Track* track = &self.add(like, OutputShape(0, False), settings).track
        track.function = <TrackFunction>address
        track.table, track.settings = table, kernel_settings

    cdef Branch* branch(self) except NULL:
        if self.native.branches.empty():
            raise ValueError("the recipe has no branch yet")
        return &self.native.branches.back()

    cdef Output* add(self, FrontEnd front_end, OutputShape shape, settings) except NULL:
        cdef Store store
        cdef vector[Output]* outputs = &self.branch().outputs
        outputs.resize(outputs.size() + 1)
        cdef Output* output = &outputs.back()
        output.front_end, output.shape = front_end.native.get(), shape
        output.width_multiple, output.pad_value, store, output.stores_float16 = settings
        if store is not None:
            output.store = store.native
        return output
