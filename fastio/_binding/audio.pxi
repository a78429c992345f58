cdef extern from "audio/reader.h" namespace "fastio" nogil:
    cdef cppclass AudioSource:
        string path
        int64_t start_byte
        int64_t size_bytes
        const uint8_t* data

    cdef struct AudioLimits:
        double max_seconds
        int max_channels
        int max_sample_rate


cdef int fill_source(AudioSource& target, source) except -1:
    """The caller keeps `source` alive, since `target` points into its bytes."""
    cdef bytes data
    path, start_byte, size_bytes, data = source
    target.path = <bytes>os.fsencode(path)
    target.start_byte = start_byte
    target.size_bytes = size_bytes
    target.data = NULL
    if data is not None:
        target.size_bytes = len(data)
        target.data = data
    return 0


cdef AudioLimits to_audio_limits(limits) except *:
    return AudioLimits(limits.max_seconds, limits.max_channels, limits.max_sample_rate)
