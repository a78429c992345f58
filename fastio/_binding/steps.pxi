from libc.stdint cimport uintptr_t


cdef extern from "pipeline/steps.h" namespace "fastio" nogil:
    cdef cppclass Part:
        AudioSource source
        AudioLimits limits
        void* handle
        double offset_seconds, crop_seconds, listed_seconds
        int channel
        double silence_before_seconds, silence_after_seconds, speed, gain

    cdef struct Conversion:
        int from_rate, to_rate
        const NativeResampler* native

    cdef cppclass KernelCall:
        uintptr_t address
        vector[double] settings
        uint64_t random_key

    cdef cppclass NativeSoundCache "fastio::SoundCache":
        NativeSoundCache(size_t, size_t) except +raise_python_error
        const void* find(size_t) except +raise_python_error
        size_t size_bytes()

    cdef cppclass SideRow:
        shared_ptr[NativeSoundCache] cache
        size_t row
        vector[Part] parts

    cdef cppclass NativeWaveformStep "fastio::WaveformStep":
        pass

    cdef cppclass KernelStep(NativeWaveformStep):
        KernelStep(KernelCall, const float*, int64_t) except +raise_python_error

    cdef cppclass HostStep(NativeWaveformStep):
        HostStep(void*) except +raise_python_error

    cdef cppclass SpeedStep(NativeWaveformStep):
        SpeedStep(Conversion) except +raise_python_error

    cdef cppclass NoiseStep(NativeWaveformStep):
        NoiseStep(KernelCall, SideRow, double, double) except +raise_python_error

    cdef cppclass ReverbStep(NativeWaveformStep):
        ReverbStep(SideRow, cbool, cbool) except +raise_python_error

    cdef cppclass NativeFeatureStep "fastio::FeatureStep":
        KernelCall call
        void* function


def random_bits(uint64_t key, int64_t number):
    """Output `number` of SplitMix64 from `key`."""
    cdef uint64_t state = key + (<uint64_t>number + 1) * <uint64_t>0x9E3779B97F4A7C15ULL
    state = (state ^ (state >> 30)) * <uint64_t>0xBF58476D1CE4E5B9ULL
    state = (state ^ (state >> 27)) * <uint64_t>0x94D049BB133111EBULL
    return state ^ (state >> 31)


cdef int fill_parts(vector[Part]& targets, parts, limits, AudioLimits bounds, list owner) except -1:
    """`owner` keeps the handles alive. Each is the part with its limits."""
    cdef Part* target
    targets.resize(len(parts))
    for index, part in enumerate(parts):
        target = &targets[index]
        fields = <tuple>part  # Unpacking a subclass would go through an iterator.
        if not isinstance(part, tuple) or len(fields) != 9:
            raise TypeError(f"expected a Part, got {part!r}")
        fill_source(target.source, fields[0])
        target.offset_seconds, target.crop_seconds, target.channel = fields[1], fields[2], fields[3]
        target.listed_seconds, target.speed, target.gain = fields[4], fields[7], fields[8]
        target.silence_before_seconds, target.silence_after_seconds = fields[5], fields[6]
        handle = (part, limits)
        owner.append(handle)
        target.limits, target.handle = bounds, <void*>handle
    return 0


cdef const NativeResampler* native_of(ClipResampler resampler) noexcept:
    if resampler is None:
        return NULL
    return resampler.native.get()


cdef KernelCall to_kernel_call(kernel, settings, uint64_t random_key) except *:
    cdef KernelCall call
    call.address, call.settings, call.random_key = kernel.address, settings, random_key
    return call


cdef class SoundCache:
    """A copy in another process starts empty."""

    cdef shared_ptr[NativeSoundCache] native
    cdef tuple arguments

    def __cinit__(self, size_t rows, size_t max_bytes):
        self.native.reset(new NativeSoundCache(rows, max_bytes))
        self.arguments = rows, max_bytes

    def __reduce__(self):
        return SoundCache, self.arguments

    def __contains__(self, size_t row):
        return self.native.get().find(row) != NULL

    def size_bytes(self):
        return self.native.get().size_bytes()


cdef class WaveformStep:
    """A kernel has the `address` of a compiled function. A side row is (cache, row, parts, limits)."""

    cdef unique_ptr[NativeWaveformStep] native
    cdef list borrowed

    def __cinit__(self, *borrowed):
        self.borrowed = list(borrowed)

    @staticmethod
    def of_kernel(kernel, settings, uint64_t random_key=0, const float[::1] table=None):
        cdef WaveformStep self = WaveformStep(kernel, table)
        cdef int64_t size = 0 if table is None else table.shape[0]
        cdef KernelCall call = to_kernel_call(kernel, settings, random_key)
        self.native.reset(new KernelStep(call, &table[0] if size else NULL, size))
        return self

    @staticmethod
    def of_function(function):
        cdef WaveformStep self = WaveformStep(function)
        self.native.reset(new HostStep(<void*>function))
        return self

    @staticmethod
    def of_speed(int from_rate, int to_rate, ClipResampler resampler):
        cdef WaveformStep self = WaveformStep(resampler)
        self.native.reset(new SpeedStep(Conversion(from_rate, to_rate, native_of(resampler))))
        return self

    @staticmethod
    def of_noise(kernel, settings, side_row, double place, double long_seconds):
        cdef WaveformStep self = WaveformStep(kernel)
        cdef KernelCall call = to_kernel_call(kernel, settings, 0)
        self.native.reset(new NoiseStep(call, self.to_side_row(side_row), place, long_seconds))
        return self

    @staticmethod
    def of_reverb(side_row, cbool aligns, cbool keeps_power):
        cdef WaveformStep self = WaveformStep()
        self.native.reset(new ReverbStep(self.to_side_row(side_row), aligns, keeps_power))
        return self

    cdef SideRow to_side_row(self, side_row) except *:
        cdef SideRow result
        cdef SoundCache cache
        cache, result.row, parts, limits = side_row
        result.cache = cache.native
        if parts:
            fill_parts(result.parts, parts, limits, to_audio_limits(limits), self.borrowed)
        return result


cdef class FeatureStep:
    cdef NativeFeatureStep native
    cdef object borrowed

    @staticmethod
    def of_kernel(kernel, settings, uint64_t random_key):
        cdef FeatureStep self = FeatureStep()
        self.borrowed, self.native.call = kernel, to_kernel_call(kernel, settings, random_key)
        return self

    @staticmethod
    def of_function(function):
        cdef FeatureStep self = FeatureStep()
        self.borrowed, self.native.function = function, <void*>function
        return self
