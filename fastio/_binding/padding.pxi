from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int16_t, int32_t
from libc.string cimport memcpy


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


def stack_arrays(list arrays not None, int axis, pad_value, Py_ssize_t multiple):
    """Pads arrays of one type that differ only along `axis`, which counts from the end.

    None for any others. `pad_value` is cast to their type.
    """
    first = arrays[0]
    if type(first) is not np.ndarray or first.ndim < -axis:
        return None
    cdef Py_ssize_t place = first.ndim + axis, width = 0
    dtype, before, after = first.dtype, first.shape[:place], first.shape[place + 1 :]
    for array in arrays:
        if type(array) is not np.ndarray or array.dtype != dtype or array.ndim != first.ndim:
            return None
        shape = array.shape
        if first.ndim > 1 and (shape[:place] != before or shape[place + 1 :] != after):
            return None
        width = max(width, <Py_ssize_t>shape[place])
    width += -width % multiple
    result = np.empty((len(arrays), *before, width, *after), dtype)
    if not result.size:
        return result
    cdef unsigned char[::1] out = result.reshape(-1).view(np.uint8)
    cdef bytes padded_line = np.full((width, *after), np.array(pad_value).astype(dtype)).tobytes()
    cdef const char* padding = padded_line
    cdef Py_ssize_t line_bytes = len(padded_line), lines = len(out) // line_bytes // len(arrays)
    cdef Py_ssize_t line, own_bytes
    cdef unsigned char* target = &out[0]
    cdef Py_buffer row
    for array in arrays:
        try:
            PyObject_GetBuffer(array, &row, PyBUF_C_CONTIGUOUS)
        except ValueError:
            PyObject_GetBuffer(np.ascontiguousarray(array), &row, PyBUF_C_CONTIGUOUS)
        own_bytes = row.len // lines
        for line in range(lines):
            memcpy(target, <const char*>row.buf + line * own_bytes, own_bytes)
            memcpy(target + own_bytes, padding, line_bytes - own_bytes)
            target += line_bytes
        PyBuffer_Release(&row)
    return result
