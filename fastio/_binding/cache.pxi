from cpython.bytearray cimport PyByteArray_FromStringAndSize
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy
from libcpp.deque cimport deque
from libcpp.memory cimport shared_ptr


cdef extern from "cache/checksum.h" nogil:
    uint32_t native_crc32c "fastio::crc32c"(const void*, size_t, uint32_t)


cdef extern from "cache/folder_store.h" namespace "fastio" nogil:
    cdef cppclass Scratch:
        pass

    cdef struct FileState:
        int64_t size_bytes, modified_ns, changed_ns

    FileState file_state(const char*)

    cdef cppclass SourceKey:
        uint64_t name[2]
        uint64_t stamp
        int64_t changed_ns

    cdef enum class Encoding:
        kBytes

    cdef struct Record:
        uint64_t size_bytes
        int64_t length

    cdef struct Entry:
        Record record
        uint32_t shard

    cdef cppclass NativeStore "fastio::Store":
        const Entry* find(SourceKey)
        size_t entry_count()
        const Entry* entry(size_t) except +raise_python_error
        string try_read(Entry&, void*) except +raise_python_error
        void add(SourceKey, int64_t, Encoding, const void*, size_t) except +raise_python_error
        void copy(Entry&) except +raise_python_error
        string write_failure()
        void refresh() except +raise_python_error
        void finish_writing() except +raise_python_error

    cdef cppclass Shard "fastio::FolderStore::Shard":
        string name
        int64_t damaged_records

    cdef cppclass FolderStore(NativeStore):
        FolderStore(string, string) except +raise_python_error
        const deque[Shard]& shards()


cdef extern from "cache/memory_store.h" namespace "fastio" nogil:
    cdef cppclass NativeArena "fastio::Arena":
        NativeArena(size_t) except +raise_python_error

    cdef cppclass MemoryStore(NativeStore):
        MemoryStore(shared_ptr[NativeArena]) except +raise_python_error


cdef extern from "cache/payloads.h" nogil:
    const float* native_read_waveform "fastio::read_waveform"(
        NativeStore&, Entry&, Scratch&
    ) except +raise_python_error


def crc32c(bytes data not None, uint32_t previous=0):
    return native_crc32c(<const char*>data, len(data), previous)


def file_states(paths):
    """(bytes, modification time, change time) for each path, in ns; a missing file has -1 bytes."""
    cdef vector[string] names = [os.fsencode(path) for path in paths]
    cdef vector[FileState] states = vector[FileState](names.size())
    cdef size_t index
    with nogil:
        for index in range(names.size()):
            states[index] = file_state(names[index].c_str())
    return [(each.size_bytes, each.modified_ns, each.changed_ns) for each in states]


def hash_files(list prefixes not None, roots, const uint8_t[::1] data, const int64_t[::1] bounds):
    """uint64 `[files, 2]`: a hash of each path, and one of its file's state, or 0 if it is missing.

    File `i` is `prefixes[roots[i]] + data[bounds[i] : bounds[i + 1]]`.
    """
    cdef vector[string] starts = prefixes
    cdef const int64_t[::1] numbers = np.ascontiguousarray(roots, np.int64)
    cdef Py_ssize_t row, count = numbers.shape[0], place
    for row in range(count):
        if not (0 <= numbers[row] < len(prefixes) and row + 1 < bounds.shape[0]):
            raise IndexError(row)
        if not 0 <= bounds[row] <= bounds[row + 1] <= data.shape[0]:
            raise IndexError(row)
    result = np.zeros((count, 2), np.uint64)
    cdef uint64_t[:, ::1] hashes = result
    cdef string path
    cdef FileState state
    with nogil:
        for row in range(count):
            path = starts[numbers[row]]
            for place in range(bounds[row], bounds[row + 1]):
                path.push_back(data[place])
            for place in range(<Py_ssize_t>path.size()):
                hashes[row, 0] = mixed(hashes[row, 0], <uint8_t>path[place])
            state = file_state(path.c_str())
            if state.size_bytes >= 0:
                hashes[row, 1] = mixed(
                    mixed(mixed(1, state.size_bytes), state.modified_ns), state.changed_ns
                )
    return result


cdef inline uint64_t mixed(uint64_t so_far, uint64_t word) noexcept nogil:
    cdef uint64_t product = (so_far ^ word) * 0x9E3779B97F4A7C15ULL
    return product ^ product >> 29


cdef SourceKey to_key(numbers) except *:
    cdef SourceKey key
    key.name[0], key.name[1], key.stamp = numbers[:3]
    key.changed_ns = numbers[3] if len(numbers) > 3 else 0
    return key


cdef SourceKey key_in(const uint64_t[:, ::1] keys, Py_ssize_t row) except *:
    if keys.shape[1] < 3 or not 0 <= row < keys.shape[0]:
        raise IndexError(f"row {row} has no key")
    cdef SourceKey key
    key.name[0], key.name[1], key.stamp = keys[row, 0], keys[row, 1], keys[row, 2]
    key.changed_ns = keys[row, 3] if keys.shape[1] > 3 else 0
    return key


cdef class Arena:
    cdef shared_ptr[NativeArena] native

    def __cinit__(self, size_t max_bytes):
        self.native.reset(new NativeArena(max_bytes))


cdef class Store:
    """A key is the two halves of a name, a stamp and, optionally, its file's change time."""

    cdef shared_ptr[NativeStore] native
    cdef FolderStore* folder

    @staticmethod
    def in_folder(parent, name):
        cdef Store self = Store.__new__(Store)
        self.folder = new FolderStore(os.fsencode(parent), os.fsencode(name))
        self.native.reset(self.folder)
        return self

    @staticmethod
    def in_memory(Arena arena not None):
        cdef Store self = Store.__new__(Store)
        self.native.reset(new MemoryStore(arena.native))
        return self

    def refresh(self):
        with nogil:
            self.native.get().refresh()

    def finish_writing(self):
        with nogil:
            self.native.get().finish_writing()

    def write_failure(self):
        return self.native.get().write_failure().decode(errors="replace")

    def lengths(self, const uint64_t[:, ::1] keys not None, *, cbool in_bytes=False):
        """Each key's length, or its payload's size; -1 if it has no entry."""
        result = np.full(keys.shape[0], -1, np.int64)
        cdef int64_t[::1] lengths = result
        cdef const Entry* entry
        cdef Py_ssize_t row
        for row in range(keys.shape[0]):
            entry = self.native.get().find(key_in(keys, row))
            if entry:
                lengths[row] = <int64_t>entry.record.size_bytes if in_bytes else entry.record.length
        return result

    def read(self, const uint64_t[:, ::1] keys not None, rows):
        """The payload, or None, for each of `keys[rows]`; and the damage that was found."""
        cdef vector[const Entry*] entries
        cdef vector[char*] targets
        cdef const Entry* entry
        payloads = []
        for row in rows:
            entry = self.native.get().find(key_in(keys, row))
            payloads.append(
                PyByteArray_FromStringAndSize(NULL, entry.record.size_bytes) if entry else None
            )
            entries.push_back(entry)
            targets.push_back(<char*>payloads[len(payloads) - 1] if entry else NULL)
        damage = self.read_entries(entries, targets)
        for position in damage:
            payloads[position] = None
        return payloads, list(damage.values())

    cdef dict read_entries(self, vector[const Entry*]& entries, vector[char*]& targets):
        cdef vector[string] causes = vector[string](entries.size())
        cdef size_t at
        with nogil:
            for at in range(entries.size()):
                if entries[at]:
                    causes[at] = self.native.get().try_read(entries[at][0], targets[at])
        return {at: os.fsdecode(causes[at]) for at in range(causes.size()) if causes[at].size()}

    def read_waveform(self, key):
        cdef const Entry* entry = self.native.get().find(to_key(key))
        if not entry:
            return None
        cdef Scratch scratch
        cdef const float* samples
        with nogil:
            samples = native_read_waveform(self.native.get()[0], entry[0], scratch)
        cdef bytes data = (<const char*>samples)[: entry.record.length * sizeof(float)]
        return np.frombuffer(data, np.float32)

    def add(self, key, int64_t length, bytes payload not None):
        cdef SourceKey native_key = to_key(key)
        cdef const char* data = payload
        cdef size_t size = len(payload)
        with nogil:
            self.native.get().add(native_key, length, Encoding.kBytes, data, size)

    def shards(self):
        """(name, count of damaged records) for each shard, by its number."""
        cdef const Shard* shard
        shards = []
        for number in range(self.folder.shards().size() if self.folder else 0):
            shard = &self.folder.shards()[number]
            shards.append((shard.name.decode(), shard.damaged_records))
        return shards

    def records(self):
        """Each entry's record, then its shard's number in four bytes."""
        cdef size_t number, count = self.native.get().entry_count(), step = sizeof(Record) + 4
        result = bytearray(count * step)
        cdef char* out = result
        for number in range(count):
            memcpy(out + number * step, self.native.get().entry(number), step)
        return result

    def check(self, numbers):
        """Reads the entries with these numbers, and gives the cause for each damaged one."""
        cdef vector[const Entry*] entries
        for number in numbers:
            entries.push_back(self.native.get().entry(number))
        cdef vector[char*] nowhere
        nowhere.resize(entries.size())
        return {numbers[at]: cause for at, cause in self.read_entries(entries, nowhere).items()}

    def copy(self, numbers):
        """Writes the entries with these numbers again, to this process's shard."""
        cdef const Entry* entry
        for number in numbers:
            entry = self.native.get().entry(number)
            with nogil:
                self.native.get().copy(entry[0])
