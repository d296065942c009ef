"""A raw server on loopback whose every byte a test chooses."""

import os
import socket
import struct
import threading
import time
from contextlib import suppress

import anyio

from .wire import chat, text

ANSWER = chat(text("Hello"), text(" there."))
STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)
LAST_CHUNK = b"0\r\n\r\n"


def framed(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def response(status, body=b"", **headers):
    headers = {"content_length": len(body), **headers}
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} Whatever\r\n{lines}\r\n".encode() + body


class Peer:
    """The server's end of one connection."""

    def __init__(self, server, sock, number):
        self.server, self.sock, self.number = server, sock, number
        self.buffer = b""

    def receive(self):
        if not (data := self.sock.recv(1 << 16)):
            raise ConnectionAbortedError
        return data

    def head(self):
        while b"\r\n\r\n" not in self.buffer:
            self.buffer += self.receive()
        head, _, self.buffer = self.buffer.partition(b"\r\n\r\n")
        line, *fields = head.decode().split("\r\n")
        headers = {k.lower(): v for k, _, v in (field.partition(": ") for field in fields)}
        self.server.heads.append((line, headers))
        return headers

    def request(self, pause=0):
        length, body = int(self.head().get("content-length", 0)), bytearray(self.buffer)
        self.buffer = b""
        while len(body) < length:
            time.sleep(pause)
            body += self.receive()
        self.server.bodies.append(bytes(body))
        return body

    def send(self, *pieces):
        self.sock.sendall(b"".join(pieces))

    def answer(self):
        self.send(STREAM_HEAD, framed(ANSWER), LAST_CHUNK)

    def serve_answers(self):
        while True:
            self.request()
            self.answer()

    def wait_for_close(self):
        while True:
            self.receive()

    def ignore(self):
        """Neither read nor write until the test ends."""
        self.server.stopping.wait()

    def reset(self):
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def start_tls(self, context):
        self.sock = context.wrap_socket(self.sock, server_side=True, do_handshake_on_connect=False)
        self.sock.do_handshake()


class RawServer:
    """Calls `handler(peer)` in a thread for each connection, and closes it afterwards."""

    def __init__(self, handler, tls=None):
        self.handler, self.tls = handler, tls
        self.heads, self.bodies, self.peers, self.threads = [], [], [], []
        self.stopping = threading.Event()
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = self.listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.acceptor = threading.Thread(target=self.accept)
        self.acceptor.start()

    @property
    def open_connections(self):
        return sum(thread.is_alive() for thread in self.threads)

    def accept(self):
        with suppress(OSError):
            while True:
                sock, _ = self.listener.accept()
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.peers.append(peer := Peer(self, sock, len(self.peers)))
                self.threads.append(thread := threading.Thread(target=self.serve, args=[peer]))
                thread.start()

    def serve(self, peer):
        try:
            with suppress(OSError):
                if self.tls:
                    peer.start_tls(self.tls)
                self.handler(peer)
        finally:
            peer.sock.close()

    def stop_listening(self):
        with suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.stopping.set()
        self.stop_listening()
        self.acceptor.join()
        self.listener.close()
        for peer in self.peers:
            with suppress(OSError):
                socket.socket.shutdown(peer.sock, socket.SHUT_RDWR)
        for thread in self.threads:
            thread.join()


def replying(*pieces, then=None):
    """A handler that reads a request, sends these bytes, and calls `then(peer)`."""

    def handler(peer):
        peer.request()
        peer.send(*pieces)
        if then:
            then(peer)

    return handler


def sockets_to(port):
    """Count this process's open sockets whose peer is `port`."""
    with open("/proc/net/tcp") as table:
        rows = [line.split() for line in table]
    inodes = {f"socket:[{row[9]}]" for row in rows[1:] if int(row[2].split(":")[1], 16) == port}
    count = 0
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            count += os.readlink(f"/proc/self/fd/{name}") in inodes
    return count


async def eventually(condition):
    with anyio.fail_after(10):
        while not condition():
            await anyio.sleep(0.005)
