from libc.stdint cimport uint32_t


cdef extern from "audio/celt/decoder.h" namespace "fastio::celt" nogil:
    cdef cppclass CodedFrame:
        pass

    cbool add_celt_frames "fastio::celt::add_frames"(const string&, vector[CodedFrame]&) except +
    vector[uint32_t] final_ranges(const vector[CodedFrame]&) except +


def celt_final_ranges(vector[string] packets):
    """The range decoder's state after each packet, by which RFC 6716 tests a decoder.

    None if libopus would get these packets.
    """
    cdef vector[CodedFrame] frames
    ends = []
    for i in range(packets.size()):
        if not add_celt_frames(packets[i], frames):
            return None
        ends.append(frames.size())
    cdef list ranges = final_ranges(frames)
    return [ranges[end - 1] for end in ends]
