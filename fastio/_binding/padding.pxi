from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int16_t, int32_t


ctypedef fused padded_number:
    float
    int16_t
    int64_t


def fill_padding(padded_number[:, :, ::1] values not None, extents, int unit, padded_number value):
    """Sets `values[row, :, extent * unit:]`. NumPy would drop the GIL once for each row."""
    cdef Py_ssize_t row, line, column, start
    for row in range(values.shape[0]):
        start = max(extents[row] * unit, 0)
        for line in range(values.shape[1]):
            for column in range(start, values.shape[2]):
                values[row, line, column] = value


def pad_tokens(list rows not None, int64_t pad_id, int64_t multiple):
    """Buffers of signed integers as int64 `[rows, width]`, and their lengths."""
    lengths = [len(row) for row in rows]
    longest = max(lengths, default=0)
    result = np.empty((len(rows), longest + -longest % multiple), np.int64)
    cdef int64_t[:, ::1] padded = result
    cdef Py_buffer ids
    cdef Py_ssize_t position, column, length
    for position in range(len(rows)):
        PyObject_GetBuffer(rows[position], &ids, PyBUF_C_CONTIGUOUS)
        length = lengths[position]
        for column in range(padded.shape[1]):
            padded[position, column] = integer_at(ids, column) if column < length else pad_id
        PyBuffer_Release(&ids)
    return result, lengths


cdef inline int64_t integer_at(const Py_buffer& integers, Py_ssize_t index) noexcept:
    if integers.itemsize == 2:
        return (<const int16_t*>integers.buf)[index]
    if integers.itemsize == 4:
        return (<const int32_t*>integers.buf)[index]
    return (<const int64_t*>integers.buf)[index]


def pad_integer_lists(list rows not None, int64_t pad_id, int64_t multiple):
    """Lists of Python's ints as int64 `[rows, width]`. None if they hold anything else."""
    cdef Py_ssize_t position, column, longest = 0
    cdef list row
    for each in rows:
        if type(each) is not list:
            return None
        longest = max(longest, len(<list>each))
    if not longest:
        return None
    result = np.full((len(rows), longest + -longest % multiple), pad_id, np.int64)
    cdef int64_t[:, ::1] padded = result
    for position in range(len(rows)):
        row = rows[position]
        for column in range(min(len(row), longest)):
            value = row[column]
            if type(value) is not int:
                return None
            padded[position, column] = value
    return result
