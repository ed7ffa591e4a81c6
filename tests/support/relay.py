"""A TCP relay on loopback, which counts what passes between a client and a server, and can lose it."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.port, self.round_trips, self.bytes = port, 0, 0
        self.silent = False
        self.lose_reply_to = None
        """The next request that holds these bytes reaches the server, and then the connection breaks."""

    def before(self, url):
        return url.replace(f":{self.port}/", f":{self.server_address[1]}/")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client, asked, losing = self.server, self.request, False, False
        with suppress(OSError), socket.create_connection(("127.0.0.1", relay.port)) as server:
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(2**20)
                if not data or (losing and source is server):
                    return
                if source is client and relay.lose_reply_to and relay.lose_reply_to in data:
                    losing, relay.lose_reply_to = True, None
                relay.round_trips += source is client and not asked
                relay.bytes += len(data)
                asked = source is client
                if not relay.silent:
                    (server if asked else client).sendall(data)
