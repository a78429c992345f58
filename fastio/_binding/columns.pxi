from cpython.bytes cimport PyBytes_FromStringAndSize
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


def gather_spans(
    const uint8_t[::1] data not None,
    const int64_t[:] starts not None,
    const int64_t[:] ends not None,
):
    """Each `data[start:end]`, end to end, and their bounds."""
    cdef Py_ssize_t row, rows = starts.shape[0]
    if ends.shape[0] != rows:
        raise ValueError("starts and ends differ in length")
    result = np.zeros(rows + 1, np.int64)
    cdef int64_t[::1] bounds = result
    for row in range(rows):
        if not 0 <= starts[row] <= ends[row] <= data.shape[0]:
            raise IndexError(row)
        bounds[row + 1] = bounds[row] + ends[row] - starts[row]
    cdef bytes joined = PyBytes_FromStringAndSize(NULL, bounds[rows])
    cdef char* out = joined
    for row in range(rows):
        if ends[row] > starts[row]:
            memcpy(out + bounds[row], &data[starts[row]], ends[row] - starts[row])
    return joined, result


cdef extern from "manifest/json_columns.h" namespace "fastio" nogil:
    cdef cppclass TextColumn:
        string data
        vector[int64_t] bounds

    cdef cppclass JsonColumn:
        string name
        unsigned kinds
        TextColumn values
        string is_present

    cbool native_split_json_objects "fastio::split_json_objects"(
        const char*, const int64_t*, size_t, size_t, vector[JsonColumn]&, string&
    ) except +
    cbool native_only_json_items "fastio::only_json_items"(
        const char*, const int64_t*, size_t, TextColumn&
    ) except +


cdef size_t _checked_rows(bytes data, const int64_t[::1] bounds) except? 0:
    cdef Py_ssize_t row
    if not bounds.shape[0] or bounds[0] < 0 or bounds[bounds.shape[0] - 1] > len(data):
        raise IndexError("the bounds are outside the data")
    for row in range(1, bounds.shape[0]):
        if bounds[row] < bounds[row - 1]:
            raise IndexError(row)
    return bounds.shape[0] - 1


cdef tuple _text_column(const TextColumn& column):
    bounds = (<const char*>column.bounds.data())[: 8 * column.bounds.size()]
    return <bytes>column.data, np.frombuffer(bounds, np.int64)


def split_json_objects(bytes data not None, const int64_t[::1] bounds not None, size_t max_columns):
    """See csrc/manifest/json_columns.h. None where that gives false."""
    cdef size_t number, rows = _checked_rows(data, bounds)
    cdef const char* text = data
    cdef vector[JsonColumn] columns
    cdef string is_object
    cdef cbool is_split
    with nogil:
        is_split = native_split_json_objects(
            text, &bounds[0], rows, max_columns, columns, is_object
        )
    if not is_split:
        return None
    found = []
    for number in range(columns.size()):
        found.append(
            (
                columns[number].name.decode("utf-8"),
                columns[number].kinds,
                _text_column(columns[number].values),
                np.frombuffer(<bytes>columns[number].is_present, np.bool_),
            )
        )
    return found, np.frombuffer(<bytes>is_object, np.bool_)


def only_json_items(bytes data not None, const int64_t[::1] bounds not None):
    """See csrc/manifest/json_columns.h. None where that gives false."""
    cdef size_t rows = _checked_rows(data, bounds)
    cdef const char* text = data
    cdef TextColumn items
    cdef cbool is_split
    with nogil:
        is_split = native_only_json_items(text, &bounds[0], rows, items)
    return _text_column(items) if is_split else None
