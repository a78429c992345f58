from libc.math cimport ceil, floor
from libc.stdint cimport int32_t

# As SLACK_SECONDS of the table's tracks.
cdef double SLACK_SECONDS = 1e-6
# An aligner rounds a clip's length, and so does resampling.
cdef double END_SECONDS = 1e-4
# So that a frame whose centre is on a boundary always takes the later label.
cdef double ROUNDING_SECONDS = 1e-9


cdef struct HeardInterval:
    double start, end
    int64_t label  # its number, or else its place among its piece's labels
    Py_ssize_t piece


cdef struct Run:
    int64_t label, end, interval


cdef class HeardTrack:
    """One track of a batch's rows, in the seconds of the audio that is delivered.

    Args:
        rows: For each, its `Piece`s and its `Playback`, both of pipeline/timed.py.
    """

    cdef list rows
    cdef vector[HeardInterval] heard
    cdef vector[Run] runs, unfinished

    def __init__(self, list rows not None):
        self.rows = rows

    def spans(self, list_type, interval_type):
        """For each row, a `list_type` of the named tuples (start, end, label)."""
        cdef HeardInterval each
        cdef size_t first, stop
        result, new = [], tuple.__new__
        for pieces, playback in self.rows:
            self.hear(pieces, playback)
            result.append(spans := list_type())
            first = 0
            while first < self.heard.size():
                piece, codes, stop = self.heard[first].piece, [], first
                while stop < self.heard.size() and self.heard[stop].piece == piece:
                    codes.append(self.heard[stop].label)
                    stop += 1
                for label in pieces[piece].labels.pick(codes):
                    each = self.heard[first]
                    spans.append(new(interval_type, (each.start, each.end, label)))
                    first += 1
        return result

    def frames(self, grid, list counts not None, Py_ssize_t width, int64_t no_label):
        """int64 `[rows, width]`. `grid` is the first frame's centre and the hop, in seconds."""
        result = np.empty((len(self.rows), width), np.int64)
        cdef int64_t[:, ::1] labels = result
        cdef Py_ssize_t row, frame
        cdef Run run
        for row in range(len(self.rows)):
            self.find_runs(row, grid, min(counts[row], width), no_label)
            self.runs.push_back(Run(no_label, width, -1))
            frame = 0
            for run in self.runs:
                while frame < run.end:
                    labels[row, frame] = run.label
                    frame += 1
        return result

    def durations(self, grid, list counts not None, gaps):
        """The labels and their frames, as int64 `[rows, longest]`, and each row's length."""
        cdef vector[vector[Run]] rows
        cdef Py_ssize_t row, place
        cdef int64_t start
        for row in range(len(self.rows)):
            self.find_runs(row, grid, counts[row], gaps[row])
            rows.push_back(self.runs)
        lengths = [rows[row].size() for row in range(len(self.rows))]
        numbers, frames = (np.zeros((len(lengths), max(lengths)), np.int64) for _ in range(2))
        cdef int64_t[:, ::1] labels = numbers, durations = frames
        for row in range(len(lengths)):
            start = 0
            for place in range(<Py_ssize_t>rows[row].size()):
                labels[row, place] = rows[row][place].label
                durations[row, place] = rows[row][place].end - start
                start = rows[row][place].end
        return numbers, frames, lengths

    cdef int find_runs(self, Py_ssize_t row, grid, int64_t count, int64_t gap) except -1:
        """A frame is in the interval that holds its centre; of several, the last to start."""
        cdef double centre, hop, delivered
        cdef int64_t start, end, number = 0
        cdef HeardInterval each
        centre, hop = grid
        pieces, playback = self.rows[row]
        delivered = playback[3]
        centre += ROUNDING_SECONDS
        cdef int64_t audible = <int64_t>floor((delivered + 2 * ROUNDING_SECONDS - centre) / hop) + 1
        self.hear(pieces, playback)
        self.runs.clear()
        self.unfinished.clear()
        for each in self.heard:
            start = min(max(<int64_t>ceil((each.start - centre) / hop), 0), count)
            end = <int64_t>ceil((each.end - centre) / hop)
            if each.start < each.end > delivered - END_SECONDS:  # A centre may be on the very end.
                end = audible
            self.run_until(start, gap)
            start = self.runs.back().end if self.runs.size() else 0
            self.runs.push_back(Run(each.label, start, number))
            self.unfinished.push_back(Run(each.label, end, number))
            number += 1
        self.run_until(count, gap)
        return 0

    cdef int run_until(self, int64_t stop, int64_t gap) except -1:
        cdef int64_t frame = self.runs.back().end if self.runs.size() else 0
        cdef Run run
        while frame < stop:
            while self.unfinished.size() and self.unfinished.back().end <= frame:
                self.unfinished.pop_back()
            run = self.unfinished.back() if self.unfinished.size() else Run(gap, stop, -1)
            frame = run.end = min(run.end, stop)
            if self.runs.size() and self.runs.back().interval == run.interval:
                self.runs.pop_back()
            self.runs.push_back(run)
        return 0

    cdef int hear(self, pieces, playback) except -1:
        """Fills `heard`, in the order of the starts."""
        cdef double speed, cut, length, delivered, offset, seconds, place, own_speed
        cdef double start, end, low, high, scale, shift
        cdef const double[::1] starts, ends
        cdef const int32_t[::1] codes
        cdef const int64_t[::1] numbers
        cdef Py_ssize_t piece, index
        cdef int64_t label
        speed, cut, length, delivered, repeats = playback
        self.heard.clear()
        for piece in range(len(pieces)):
            starts, ends, codes, _, numbers, offset, seconds, place, own_speed = pieces[piece]
            if not starts.shape[0] == ends.shape[0] == codes.shape[0]:
                raise ValueError("a track's columns differ in length")
            scale, shift = 1 / (own_speed * speed), place / speed - cut
            low, high = max(shift, 0), min(shift + seconds * scale, length)
            for index in range(starts.shape[0] if low < high - SLACK_SECONDS else 0):
                start = shift + (starts[index] - offset) * scale
                if start >= high - SLACK_SECONDS:
                    break
                end = shift + (ends[index] - offset) * scale
                if end <= low + SLACK_SECONDS and start < low - SLACK_SECONDS:
                    continue
                label = codes[index]
                if numbers is not None:
                    if not 0 <= label < numbers.shape[0]:
                        raise IndexError(label)
                    label = numbers[label]
                start, end = max(start, low), min(max(end, low), high)
                self.heard.push_back(HeardInterval(start, end, label, piece))
        if repeats:
            self.repeat(length, delivered)
        return 0

    cdef int repeat(self, double period, double seconds) except -1:
        cdef size_t count = self.heard.size(), index = 0
        cdef HeardInterval each
        while count:
            each = self.heard[index % count]
            each.start += (index // count + 1) * period
            each.end = min(each.end + (index // count + 1) * period, seconds)
            if each.start >= seconds - SLACK_SECONDS:
                break
            self.heard.push_back(each)
            index += 1
        return 0
