"""A loopback proxy to the tests' own server, which loses connections around a commit."""

import select
import socket
import threading
from collections import Counter
from contextlib import suppress


class Proxy:
    """`fate()` is asked about each request that carries events. It gives None, or one of:

    - "request": the server never gets it.
    - "reply": the server commits it, and the client is never told.
    - "late": the client is cut off, and the server gets it only once `deliver` is set.
    """

    def __init__(self, port):
        self.fate = lambda: None
        self.lost = Counter()
        self.deliver = threading.Event()
        self._target = port
        self._clients = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _cut(self._listener)
        self._listener.close()
        self.cut_all()

    def lose_next(self, *fates):
        remaining = iter(fates)
        self.fate = lambda: next(remaining, None)

    def cut_all(self):
        for client in self._clients.copy():
            _cut(client)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        self._clients.add(client)
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._target)) as to:
            for end in (client, to):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._relay(client, to)
        self._clients.discard(client)

    def _relay(self, client, server):
        while True:
            for source in select.select([client, server], [], [])[0]:
                if not (data := source.recv(1 << 20)):
                    return
                if source is client and b'"seq":' in data and (fate := self.fate()):
                    if fate == "late":
                        _cut(client)
                        self.deliver.wait(30)
                    if fate != "request":
                        server.sendall(data)
                        server.recv(1 << 20)
                    self.lost[fate] += 1
                    return
                (server if source is client else client).sendall(data)


def _cut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
