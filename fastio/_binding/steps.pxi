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

    cdef cppclass GainStep(NativeWaveformStep):
        GainStep(double, cbool) except +raise_python_error

    cdef cppclass LoudnessStep(NativeWaveformStep):
        LoudnessStep(double, Biquad, Biquad) except +raise_python_error

    cdef cppclass WhiteNoiseStep(NativeWaveformStep):
        WhiteNoiseStep(const float*, float, uint64_t) except +raise_python_error

    cdef cppclass ClippingStep(NativeWaveformStep):
        ClippingStep(double) except +raise_python_error

    cdef cppclass LowPassStep(NativeWaveformStep):
        LowPassStep(double) except +raise_python_error

    cdef cppclass CodecStep(NativeWaveformStep):
        CodecStep(CodecSettings, Conversion, Conversion) except +raise_python_error

    cdef cppclass HostStep(NativeWaveformStep):
        HostStep(void*) except +raise_python_error

    cdef cppclass SpeedStep(NativeWaveformStep):
        SpeedStep(Conversion) except +raise_python_error

    cdef cppclass NoiseStep(NativeWaveformStep):
        NoiseStep(NoiseMix, SideRow, double, double) except +raise_python_error

    cdef cppclass ReverbStep(NativeWaveformStep):
        ReverbStep(SideRow, cbool, cbool) except +raise_python_error

    cdef cppclass NativeFeatureStep "fastio::FeatureStep":
        MaskSettings masks
        uint64_t random_key
        void* function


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


cdef Biquad to_biquad(coefficients) except *:
    b0, b1, b2, a1, a2 = coefficients
    return Biquad(b0, b1, b2, a1, a2)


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
    """See csrc/pipeline/steps.h. A side row is (cache, row, parts, limits)."""

    cdef unique_ptr[NativeWaveformStep] native
    cdef list borrowed

    def __cinit__(self, *borrowed):
        self.borrowed = list(borrowed)

    @staticmethod
    def of_gain(double gain, *, cbool sets_peak=False):
        cdef WaveformStep self = WaveformStep()
        self.native.reset(new GainStep(gain, sets_peak))
        return self

    @staticmethod
    def of_loudness(double lufs, shelf, high_pass):
        cdef WaveformStep self = WaveformStep()
        self.native.reset(new LoudnessStep(lufs, to_biquad(shelf), to_biquad(high_pass)))
        return self

    @staticmethod
    def of_white_noise(const float[::1] quantiles not None, float gain, uint64_t random_key):
        if quantiles.shape[0] != 1 << 16:
            raise ValueError("sixteen bits pick a quantile")
        cdef WaveformStep self = WaveformStep(quantiles)
        self.native.reset(new WhiteNoiseStep(&quantiles[0], gain, random_key))
        return self

    @staticmethod
    def of_clipping(double part_of_peak):
        cdef WaveformStep self = WaveformStep()
        self.native.reset(new ClippingStep(part_of_peak))
        return self

    @staticmethod
    def of_low_pass(double edge):
        if not 0 < edge < 0.5:
            raise ValueError("the edge must lie below half the sample rate")
        cdef WaveformStep self = WaveformStep()
        self.native.reset(new LowPassStep(edge))
        return self

    @staticmethod
    def of_codec(name, double strength, functions, there, back):
        """`there` and `back` are each (from rate, to rate, resampler)."""
        cdef WaveformStep self = WaveformStep(there, back)
        cdef CodecSettings codec
        codec.name, codec.sample_rate = <CodecName><int>CODEC_NAMES.index(name), there[1]
        codec.strength, codec.functions = strength, functions
        cdef Conversion to_codec = Conversion(there[0], there[1], native_of(there[2]))
        cdef Conversion from_codec = Conversion(back[0], back[1], native_of(back[2]))
        self.native.reset(new CodecStep(codec, to_codec, from_codec))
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
    def of_noise(mix, side_row, double place, double long_seconds):
        """`mix` has the fields of a NoiseMix."""
        cdef WaveformStep self = WaveformStep()
        cdef NoiseMix native_mix = NoiseMix(mix[0], mix[1], mix[2])
        self.native.reset(new NoiseStep(native_mix, self.to_side_row(side_row), place, long_seconds))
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
    def of_masks(Masking masking not None, uint64_t random_key):
        cdef FeatureStep self = FeatureStep()
        self.native.masks, self.native.random_key = masking.native, random_key
        return self

    @staticmethod
    def of_function(function):
        cdef FeatureStep self = FeatureStep()
        self.borrowed, self.native.function = function, <void*>function
        return self
