"""A tap on a store's writes, at the interface that every backend has."""

import threading

import turnlog


class Writes:
    """Sees each batch of the sessions opened from now on, and can hold it back or fail it."""

    def __init__(self, store):
        self.batches = []
        self.failing = False
        self.arrived = threading.Event()
        self.allowed = threading.Event()
        self.allowed.set()
        for name in ("create", "lock"):
            setattr(store.backend, name, self._tapping(getattr(store.backend, name)))

    def hold(self):
        self.arrived.clear()
        self.allowed.clear()

    def _tapping(self, make_writer):
        def make(*arguments):
            writer = make_writer(*arguments)
            write = writer.append

            def append(lines):
                self.arrived.set()
                assert self.allowed.wait(30), "the write was never let through"
                if self.failing:
                    raise turnlog.StorageError("the disk is failing")
                write(lines)
                self.batches.append(lines)

            writer.append = append
            return writer

        return make


def twin(store, **options):
    """Another store on the same place and format, as a second program would open it."""
    return turnlog.open(store.location, **{"format": store.format} | options)


def crash(store, id, then):
    """Leave in `store` what `then(session, die)` had made durable when it called `die()`."""
    with twin(store) as other:
        writes = Writes(other)
        session = other.session(id)

        def die():
            writes.failing = True

        try:
            with session:
                then(session, die)
        except turnlog.StorageError:
            return
    raise AssertionError("nothing was cut off")
