from cpython.unicode cimport PyUnicode_DecodeUTF8


def pick_strings(const uint8_t[::1] data not None, const int64_t[:] bounds not None, rows):
    """`data[bounds[row]:bounds[row + 1]]` for each row, from UTF-8 with surrogate escapes."""
    cdef Py_ssize_t row
    cdef int64_t start, stop
    picked = []
    for row in rows:
        if not 0 <= row < bounds.shape[0] - 1:
            raise IndexError(row)
        start, stop = bounds[row], bounds[row + 1]
        if not 0 <= start <= stop <= data.shape[0]:
            raise IndexError(row)
        picked.append(
            PyUnicode_DecodeUTF8(<const char*>&data[0] + start, stop - start, "surrogateescape")
        )
    return picked


def file_stem(str path not None):
    """What follows the last slash, without its last suffix unless nothing else is left."""
    cdef Py_ssize_t start = len(path), dot = 0
    while start and path[start - 1] != "/":
        start -= 1
        if not dot and path[start] == ".":
            dot = start
    return path[start:dot] if dot > start else path[start:]
