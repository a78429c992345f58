from libc.limits cimport INT_MAX
from libcpp.memory cimport shared_ptr
from libcpp.optional cimport optional
from libcpp.pair cimport pair


cdef extern from "audio/partial_file.h" namespace "fastio" nogil:
    cdef struct ByteRange:
        int64_t start
        int64_t stop

    cdef struct FilePiece "fastio::PartialFile::Piece":
        int64_t start
        int64_t stop
        int64_t stored_at

    cdef cppclass NativePartialFile "fastio::PartialFile":
        NativePartialFile(int64_t, vector[FilePiece], const string&) except +raise_python_error
        vector[ByteRange] missing() except +raise_python_error
        string saved_table() except +raise_python_error


cdef extern from "audio/reader.h" namespace "fastio" nogil:
    cdef cppclass AudioSource:
        string path
        int64_t start_byte
        int64_t size_bytes
        const uint8_t* data
        shared_ptr[NativePartialFile] partial

    cdef struct AudioLimits:
        double max_seconds
        int max_channels
        int max_sample_rate
        cbool allow_partial_streams

    cdef struct AudioInfo:
        int sample_rate
        int channels
        int64_t samples

    cdef struct StoredEncoding:
        const char* name
        int bits

    cdef struct SampleSpan:
        int64_t first
        int64_t count

    cdef cppclass AudioReader:
        AudioInfo info()
        StoredEncoding encoding()
        void read(SampleSpan, int channel, float* out) except +raise_python_error

    const int kAllChannels, kChannelMean
    const double kMaxOvershootSeconds

    unique_ptr[AudioReader] native_open_audio "fastio::open_audio"(
        const AudioSource&, const AudioLimits&, int wanted_rate
    ) except +raise_python_error
    optional[AudioInfo] native_probe_audio "fastio::probe_audio"(
        const AudioSource&, const AudioLimits&
    ) except +raise_python_error
    optional[vector[pair[double, double]]] native_find_missing_bytes "fastio::find_missing_bytes"(
        const AudioSource&, const AudioLimits&, const vector[pair[double, double]]&
    ) except +raise_python_error
    SampleSpan native_select_span "fastio::select_span"(
        const AudioInfo&, double offset, double duration, const AudioLimits&, double overshoot
    ) except +raise_python_error
    void check_format(int64_t rate, int channels, const AudioLimits&) except +raise_python_error
    void check_channel(int channel, int channels) except +raise_python_error


cdef extern from "audio/pcm.h" namespace "fastio" nogil:
    cdef cppclass PcmKernels:
        void select(const float*, int64_t samples, int channels, int channel, float*, int64_t)

    const PcmKernels& pcm_kernels()
    void check_finite(const float*, int64_t count) except +raise_python_error


cdef extern from "audio/mixdown.h" namespace "fastio" nogil:
    void check_mixdown(
        const float*, int64_t samples, int channels, const float* mean
    ) except +raise_python_error


cdef extern from "audio/ogg/file.h" namespace "fastio::ogg" nogil:
    cdef cppclass Excerpt:
        string content
        int64_t skip
        int64_t count

    cdef cppclass NativeOggFile "fastio::ogg::OggFile":
        @staticmethod
        unique_ptr[NativeOggFile] open(
            const AudioSource&, const AudioLimits&, int wanted_rate
        ) except +raise_python_error
        AudioInfo info()
        vector[Excerpt] excerpts(SampleSpan) except +raise_python_error


cdef extern from "audio/ogg/opus.h" nogil:
    string native_use_libopus "fastio::use_libopus"(const string&) except +raise_python_error


cdef extern from "audio/ffmpeg/library.h" nogil:
    void set_ffmpeg_candidates "fastio::ffmpeg::set_candidates"(vector[string])


cdef extern from "audio/ffmpeg/clip.h" nogil:
    cdef cppclass NativeFfmpegClip "fastio::ffmpeg::Clip":
        @staticmethod
        unique_ptr[NativeFfmpegClip] open(
            const AudioSource&, const AudioLimits&
        ) except +raise_python_error
        AudioInfo info()
        vector[float] read(SampleSpan) except +raise_python_error


cdef extern from "audio/seek_table.h" nogil:
    void native_set_seek_table_store "fastio::set_seek_table_store"(const string&, int64_t)


cdef extern from "audio/memory_file.h" nogil:
    const void* native_open_memory_file "fastio::open_memory_file"(const uint8_t*, int64_t)


MAX_OVERSHOOT_SECONDS = kMaxOvershootSeconds


cdef extern from "Python.h":
    bytes PyUnicode_EncodeFSDefault(str)


cdef class PartialFile:
    """Says which ranges of a file a source holds, as its attribute `partial`."""

    cdef shared_ptr[NativePartialFile] file

    def __cinit__(self, int64_t size_bytes, pieces, bytes table not None):
        """A piece is a start and a stop in the file, and its start in the source."""
        cdef vector[FilePiece] listed
        for start, stop, stored_at in pieces:
            listed.push_back(FilePiece(start, stop, stored_at))
        self.file.reset(new NativePartialFile(size_bytes, listed, table))

    @property
    def missing(self):
        """The ranges that decoders have asked for in vain."""
        cdef vector[ByteRange] found = self.file.get().missing()
        return [(found[i].start, found[i].stop) for i in range(found.size())]

    @property
    def table(self):
        """The seek table that it was given, or that a decoder has made."""
        return <bytes>self.file.get().saved_table()


cdef int fill_source(AudioSource& target, source) except -1:
    """The caller keeps `source` alive, since `target` points into its bytes."""
    cdef bytes data
    path, start_byte, size_bytes, data = source
    target.path = PyUnicode_EncodeFSDefault(<str?>path)
    target.start_byte = start_byte
    target.size_bytes = size_bytes
    target.data = NULL
    if data is not None:
        target.size_bytes = len(data)
        target.data = data
    target.partial.reset()
    if (partial := getattr(source, "partial", None)) is not None:
        target.partial = (<PartialFile?>partial).file
    return 0


cdef AudioLimits to_audio_limits(limits) except *:
    channels, sample_rate = min(limits.max_channels, INT_MAX), min(limits.max_sample_rate, INT_MAX)
    return AudioLimits(
        limits.max_seconds, int(channels), int(sample_rate), limits.allow_partial_streams
    )


cdef empty_waveform(int64_t samples, int channels, int channel):
    check_channel(channel, channels)
    return np.empty([channels, samples] if channel == kAllChannels else [samples], np.float32)


cdef SampleSpan span_within(int64_t first, int64_t count, int64_t samples) except *:
    if not (0 <= first < samples and 0 < count <= samples - first):
        raise IndexError(f"{count} samples from {first} are not within {samples}")
    return SampleSpan(first, count)


cdef class NativeAudio:
    """An open clip that a native decoder covers. Made by `open_audio`; for one thread."""

    cdef unique_ptr[AudioReader] reader
    cdef object source
    cdef readonly int sample_rate, channels
    cdef readonly int64_t samples
    has_exact_length = True

    def close(self):
        self.reader.reset()
        self.samples = 0

    def encoding(self):
        """torchaudio's name for it, and the bits of a sample."""
        if not self.reader:
            raise ValueError("the clip is closed")
        cdef StoredEncoding stored = self.reader.get().encoding()
        return stored.name.decode(), stored.bits

    def read(self, int64_t first, int64_t count, int channel):
        cdef SampleSpan span = span_within(first, count, self.samples)
        waveform = empty_waveform(count, self.channels, channel)
        cdef float[::1] out = waveform.reshape(-1)
        with nogil:
            self.reader.get().read(span, channel, &out[0])
        return waveform


def open_audio(source, limits, int wanted_rate=0):
    cdef AudioSource native_source
    fill_source(native_source, source)
    cdef AudioLimits native_limits = to_audio_limits(limits)
    cdef NativeAudio audio = NativeAudio()
    with nogil:
        audio.reader = native_open_audio(native_source, native_limits, wanted_rate)
    if not audio.reader:
        return None
    cdef AudioInfo info = audio.reader.get().info()
    audio.source = source
    audio.sample_rate, audio.channels, audio.samples = info.sample_rate, info.channels, info.samples
    return audio


def probe_audio(source, limits):
    """The rate, the channels and the samples; None if no native decoder covers the clip."""
    cdef AudioSource native_source
    fill_source(native_source, source)
    cdef AudioLimits native_limits = to_audio_limits(limits)
    cdef optional[AudioInfo] info
    with nogil:
        info = native_probe_audio(native_source, native_limits)
    if not info.has_value():
        return None
    return info.value().sample_rate, info.value().channels, info.value().samples


def find_missing_bytes(source, limits, vector[pair[double, double]] spans):
    """Those of the (offset, duration) that cannot be read yet; None without a native decoder."""
    cdef AudioSource native_source
    fill_source(native_source, source)
    cdef AudioLimits native_limits = to_audio_limits(limits)
    cdef optional[vector[pair[double, double]]] lacking
    with nogil:
        lacking = native_find_missing_bytes(native_source, native_limits, spans)
    if not lacking.has_value():
        return None
    return lacking.value()


cdef class OggFile:
    """An Ogg file whose packets a library decodes. Made by `open_ogg`; for one thread."""

    cdef unique_ptr[NativeOggFile] file
    cdef object source
    cdef AudioInfo audio

    def close(self):
        self.file.reset()
        self.audio.samples = 0

    def info(self):
        return self.audio.sample_rate, self.audio.channels, self.audio.samples

    def excerpts(self, int64_t first, int64_t count):
        """Each is a stream, the samples to skip at its start, and the samples to take."""
        cdef SampleSpan span = span_within(first, count, self.audio.samples)
        cdef vector[Excerpt] found
        with nogil:
            found = self.file.get().excerpts(span)
        return [(found[i].content, found[i].skip, found[i].count) for i in range(found.size())]


def open_ogg(source, limits, int wanted_rate):
    cdef AudioSource native_source
    fill_source(native_source, source)
    cdef AudioLimits native_limits = to_audio_limits(limits)
    cdef OggFile ogg = OggFile()
    with nogil:
        ogg.file = NativeOggFile.open(native_source, native_limits, wanted_rate)
    if not ogg.file:
        return None
    ogg.source, ogg.audio = source, ogg.file.get().info()
    return ogg


cdef class FfmpegFile:
    """A clip that only FFmpeg reads. Made by `open_ffmpeg`; for one thread."""

    cdef unique_ptr[NativeFfmpegClip] clip
    cdef object source
    cdef AudioInfo audio

    def close(self):
        self.clip.reset()
        self.audio.samples = 0

    def info(self):
        return self.audio.sample_rate, self.audio.channels, self.audio.samples

    def read(self, int64_t first, int64_t count):
        """`[L, C]`."""
        cdef SampleSpan span = span_within(first, count, self.audio.samples)
        cdef vector[float] samples
        with nogil:
            samples = self.clip.get().read(span)
        interleaved = np.array(<float[:samples.size()]>samples.data())
        return interleaved.reshape(-1, self.audio.channels)


def open_ffmpeg(source, limits):
    """None if FFmpeg is missing."""
    cdef AudioSource native_source
    fill_source(native_source, source)
    cdef AudioLimits native_limits = to_audio_limits(limits)
    cdef FfmpegFile file = FfmpegFile()
    with nogil:
        file.clip = NativeFfmpegClip.open(native_source, native_limits)
    if not file.clip:
        return None
    file.source, file.audio = source, file.clip.get().info()
    return file


def use_libopus(bytes path not None):
    """The version of the library at `path`, or "" if it cannot be loaded."""
    return native_use_libopus(path).decode(errors="replace")


def use_ffmpeg(vector[string] paths):
    """The first of these libraries that suits is loaded, once a clip needs it."""
    with nogil:
        set_ffmpeg_candidates(paths)


def select_span(int rate, int64_t samples, double offset, double duration, limits, double overshoot):
    cdef SampleSpan span = native_select_span(
        AudioInfo(rate, 1, samples), offset, duration, to_audio_limits(limits), overshoot
    )
    return span.first, span.count


def check_audio_format(int64_t sample_rate, int channels, limits):
    check_format(sample_rate, channels, to_audio_limits(limits))


def set_seek_table_store(bytes folder not None, int64_t memory_bytes):
    native_set_seek_table_store(folder, memory_bytes)


def open_memory_file(bytes content not None):
    """The address of libsndfile callbacks that read `content`, which the caller keeps alive."""
    return <size_t>native_open_memory_file(content, len(content))


def select_channels(interleaved, int channel):
    """`[L, C]` to `[L]` or `[C, L]`, checked to be finite. A single channel is not copied."""
    cdef const float[:, ::1] stored = interleaved
    cdef int64_t samples = stored.shape[0]
    cdef int channels = stored.shape[1]
    if channels == 1:
        check_channel(channel, channels)
        waveform = interleaved.reshape([1, -1] if channel == kAllChannels else [-1])
    else:
        waveform = empty_waveform(samples, channels, channel)
    cdef float[::1] out = waveform.reshape(-1)
    if channels > 1:
        with nogil:
            pcm_kernels().select(&stored[0, 0], samples, channels, channel, &out[0], samples)
    check_finite(&out[0], out.shape[0])
    if channels > 1 and channel == kChannelMean:
        with nogil:
            check_mixdown(&stored[0, 0], samples, channels, &out[0])
    return waveform
