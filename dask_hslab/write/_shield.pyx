"""The file object that HDF5 sees. It never raises, since HDF5 cannot close a file after that.

It is compiled because Python runs a signal's handler only between the instructions of Python code. So even
Ctrl-C can strike only inside a `try` here.
"""

from os import SEEK_CUR, SEEK_END

# What HDF5 reads again while it closes a file is metadata, which comes in smaller parts than this.
cdef Py_ssize_t LARGEST_REMEMBERED = 256 * 2**10
cdef int READ_ATTEMPTS = 3


cdef class Shield:
    """Passes calls on to a stream, and keeps its first error as `failure`. After that it writes nothing."""

    cdef readonly object failure
    cdef object _stream, _position, _size
    cdef list _unwritten
    cdef bint _is_stopped

    def __init__(self, stream):
        self._stream = stream
        self._position = 0
        self._size = stream.seek(0, SEEK_END)
        self._unwritten = []

    cdef _keep(self, error):
        self._is_stopped = True
        # Ctrl-C matters more than a full disk. The frames of a traceback would refer to HDF5's buffer.
        if self.failure is None or not isinstance(error, Exception):
            self.failure = error.with_traceback(None)

    def stop(self):
        """Write nothing more, since the changes are not going to be made."""
        self._is_stopped = True

    def seek(self, offset, whence=0):
        if whence == SEEK_END:
            offset += self._size
        elif whence == SEEK_CUR:
            offset += self._position
        self._position = offset
        return offset

    def tell(self):
        return self._position

    def read(self, length):
        start = self._position
        self._position = start + length
        data = self._stored(length, start)
        if not self._unwritten:
            return data
        patched = bytearray(data)
        for offset, part in self._unwritten:
            first = max(offset, start)
            last = min(offset + len(part), start + length)
            if first < last:
                patched[first - start : last - start] = part[first - offset : last - offset]
        return bytes(patched)

    cdef _stored(self, length, start):
        for _ in range(READ_ATTEMPTS):
            try:
                return self._stream.read_at(length, start)
            except BaseException as error:
                self._keep(error)
        return bytes(length)

    def write(self, data):
        start = self._position
        self._position = start + len(data)
        self._size = max(self._size, self._position)
        if not self._is_stopped:
            try:
                self._stream.seek(start)
                self._stream.write(data)
            except BaseException as error:
                self._keep(error)
        if self._is_stopped and len(data) < LARGEST_REMEMBERED:
            self._unwritten.append((start, bytes(data)))
        return len(data)

    def truncate(self, size):
        self._size = size
        try:
            self._stream.truncate(size)
        except BaseException as error:
            self._keep(error)
        return size

    def flush(self):
        """Nothing is buffered."""
