from libc.string cimport memmove


cdef enum:
    MAX_LOOKAHEAD = 256


cdef struct Packer:
    const int64_t* sizes
    const int64_t* capacities
    int64_t* order
    uint8_t* is_packed
    Py_ssize_t row_count
    Py_ssize_t packed_count
    # The rows that may come next, by size and then by number.
    int64_t waiting[MAX_LOOKAHEAD]
    int64_t waiting_sizes[MAX_LOOKAHEAD]
    Py_ssize_t lookahead
    Py_ssize_t waiting_count
    int64_t waiting_total
    Py_ssize_t next_row
    # The open pack.
    int64_t room
    int64_t rows
    int64_t capacity


cdef inline Py_ssize_t count_up_to(const Packer* packer, int64_t size) noexcept nogil:
    """How many waiting rows are no larger."""
    cdef Py_ssize_t first = 0, count = packer.waiting_count, half
    while count > 1:
        half = count // 2
        first += half * (packer.waiting_sizes[first + half - 1] <= size)
        count -= half
    return first + (count > 0 and packer.waiting_sizes[first] <= size)


cdef void admit_rows(Packer* packer) noexcept nogil:
    cdef Py_ssize_t place
    cdef int64_t size
    cdef size_t moved
    while packer.waiting_count < packer.lookahead and packer.next_row < packer.row_count:
        size = packer.sizes[packer.next_row]
        place = count_up_to(packer, size)
        moved = (packer.waiting_count - place) * sizeof(int64_t)
        memmove(packer.waiting + place + 1, packer.waiting + place, moved)
        memmove(packer.waiting_sizes + place + 1, packer.waiting_sizes + place, moved)
        packer.waiting[place], packer.waiting_sizes[place] = packer.next_row, size
        packer.waiting_count += 1
        packer.waiting_total += size
        packer.next_row += 1


cdef void pack_row(Packer* packer, Py_ssize_t place) noexcept nogil:
    cdef int64_t row = packer.waiting[place], size = packer.waiting_sizes[place]
    packer.waiting_count -= 1
    packer.waiting_total -= size
    cdef size_t moved = (packer.waiting_count - place) * sizeof(int64_t)
    memmove(packer.waiting + place, packer.waiting + place + 1, moved)
    memmove(packer.waiting_sizes + place, packer.waiting_sizes + place + 1, moved)
    packer.is_packed[row] = True
    packer.order[packer.packed_count] = row
    packer.packed_count += 1
    packer.room -= size
    packer.rows += 1
    packer.capacity = min(packer.capacity, packer.capacities[row])


cdef inline cbool allows(const Packer* packer, Py_ssize_t place, int64_t added) noexcept nogil:
    return min(packer.capacity, packer.capacities[packer.waiting[place]]) >= packer.rows + added


cdef cbool pack_best_fit(Packer* packer) noexcept nogil:
    """Adds the one or two waiting rows that leave the least room. False if none fits."""
    if packer.rows >= packer.capacity:
        return False
    cdef Py_ssize_t low = 0, high = count_up_to(packer, packer.room) - 1
    while high >= 0 and not allows(packer, high, 1):
        high -= 1
    if high < 0:
        return False
    cdef Py_ssize_t best_low = -1, best_high = high
    cdef int64_t best = packer.waiting_sizes[high], both
    while low < high and best < packer.room:
        both = packer.waiting_sizes[low] + packer.waiting_sizes[high]
        if both > packer.room or not allows(packer, high, 2):
            high -= 1
            continue
        if both > best and allows(packer, low, 2):
            best, best_low, best_high = both, low, high
        low += 1
    pack_row(packer, best_high)
    if best_low >= 0:
        pack_row(packer, best_low)
    return True


def fill_packs(
    const int64_t[::1] sizes not None,
    const int64_t[::1] capacities not None,
    int64_t room,
    Py_ssize_t lookahead,
):
    """The rows, pack after pack, and the number in each pack. Their sizes add up to `room` at most.

    A pack takes rows in their order until about two more would fill it, and then those that fit
    best among the next `lookahead`. `capacities` has the most rows in a pack with each row.
    """
    cdef Py_ssize_t row_count = len(sizes), oldest = 0, place, pack_count = 0
    if len(capacities) != row_count or not 0 < lookahead <= MAX_LOOKAHEAD:
        raise ValueError("a row lacks its capacity, or the lookahead is out of bounds")
    order, counts = np.empty(row_count, np.int64), np.empty(row_count, np.int64)
    if not row_count:
        return order, counts
    cdef int64_t[::1] order_view = order, counts_view = counts
    cdef vector[uint8_t] is_packed = vector[uint8_t](row_count)
    cdef Packer packer
    packer.sizes, packer.capacities = &sizes[0], &capacities[0]
    packer.order, packer.is_packed, packer.row_count = &order_view[0], is_packed.data(), row_count
    packer.lookahead = lookahead
    packer.packed_count = packer.waiting_count = packer.waiting_total = packer.next_row = 0
    with nogil:
        while packer.packed_count < row_count:
            packer.room, packer.rows, packer.capacity = room, 0, row_count
            while True:
                admit_rows(&packer)
                if not packer.waiting_count:
                    break
                while is_packed[oldest]:
                    oldest += 1
                if packer.rows and (
                    packer.rows >= min(packer.capacity, capacities[oldest])
                    or 2 * (packer.room - sizes[oldest]) * packer.waiting_count
                    < 3 * packer.waiting_total
                ):
                    if pack_best_fit(&packer):
                        continue
                    break
                # Of the rows of its size, the oldest is the first.
                place = count_up_to(&packer, sizes[oldest] - 1)
                pack_row(&packer, place)
            counts_view[pack_count] = packer.rows
            pack_count += 1
    return order, counts[:pack_count].copy()


def join_rows(values not None, list lengths not None, Py_ssize_t width):
    """`[rows, ..., time]` as `[1, ..., width]`, with each row's first values end to end.

    What is left of `width` is not set. NumPy would drop the GIL once for each row.
    """
    if len(lengths) != len(values) or sum(lengths) > width:
        raise ValueError("the lengths are not those of these rows")
    if not 0 <= min(lengths) <= max(lengths) <= values.shape[values.ndim - 1]:
        raise ValueError("a length is outside its row")
    result = np.empty((1, *values.shape[1 : values.ndim - 1], width), values.dtype)
    if not values.size:
        return result
    cdef const unsigned char[::1] source = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    cdef unsigned char[::1] target = result.reshape(-1).view(np.uint8)
    cdef Py_ssize_t item_bytes = values.itemsize, lines = result.size // width if width else 0
    cdef Py_ssize_t line_bytes = values.shape[values.ndim - 1] * item_bytes
    cdef Py_ssize_t row, line, own_bytes, start = 0
    for row in range(len(lengths)):
        own_bytes = lengths[row] * item_bytes
        for line in range(lines):
            memcpy(
                &target[0] + line * width * item_bytes + start,
                &source[(row * lines + line) * line_bytes],
                own_bytes,
            )
        start += own_bytes
    return result


def count_from_zero(list lengths not None):
    """`[1, total]`: each place's position within its own run, for runs of these lengths."""
    if min(lengths, default=0) < 0:
        raise ValueError("a length is negative")
    result = np.empty((1, sum(lengths)), np.int64)
    cdef int64_t[:, ::1] positions = result
    cdef Py_ssize_t length, position, start = 0
    for length in lengths:
        for position in range(length):
            positions[0, start + position] = position
        start += length
    return result
