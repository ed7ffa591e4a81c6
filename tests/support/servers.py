"""Real Redis and PostgreSQL servers on loopback, from the programs on the PATH. Each keeps its data in a folder."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import redis


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition.__qualname__} did not come true in {seconds} s")
        time.sleep(0.02)
    return result


class Server:
    programs = ()
    user = None
    abrupt = signal.SIGKILL

    @classmethod
    def program(cls):
        return next(filter(None, map(shutil.which, cls.programs)), None)

    def __init__(self, *options):
        self.options = options
        self.port, self.password, self.process = free_port(), secrets.token_hex(8), None
        self.folder = Path(tempfile.mkdtemp(prefix="worktop-"))

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(self.command(), cwd=self.folder, user=self.user, stdout=log, stderr=log)
        wait_until(lambda: self.process.poll() is not None or self.ready())
        if self.process.poll() is not None:
            raise RuntimeError((self.folder / "log").read_text())

    def crash(self):
        """Stop without saving anything first."""
        if self.process:
            self.process.send_signal(self.abrupt)
            self.process.wait()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self.folder)


class Redis(Server):
    programs = ("redis-server", "valkey-server")

    def __init__(self, *options):
        super().__init__(*options)
        self.client = redis.Redis("127.0.0.1", self.port, password=self.password, retry=None)

    def command(self):
        durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        listen = ["--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", self.password]
        return [self.program(), *listen, *durable, *self.options]

    def ready(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False

    def new_url(self):
        """Of a store that no one has used."""
        return f"redis://:{self.password}@127.0.0.1:{self.port}/0?prefix=t{secrets.token_hex(4)}"


class RedisCluster:
    """Three nodes, each with a third of the slots."""

    program = Redis.program

    def __enter__(self):
        buses = [free_port() for _ in range(3)]
        self.nodes = [Redis("--cluster-enabled", "yes", "--cluster-port", str(bus)) for bus in buses]
        first = self.nodes[0]
        self.new_url = first.new_url
        try:
            for at, node in enumerate(self.nodes):
                node.password = first.password
                node.client = redis.Redis("127.0.0.1", node.port, password=node.password, retry=None)
                node.start()
                node.client.execute_command("CLUSTER ADDSLOTSRANGE", 16384 * at // 3, 16384 * (at + 1) // 3 - 1)
                first.client.execute_command("CLUSTER MEET", "127.0.0.1", node.port, buses[at])
            wait_until(lambda: all(node.client.cluster("INFO")["cluster_state"] == "ok" for node in self.nodes))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for node in self.nodes:
            node.__exit__()


class Postgres(Server):
    programs = ("postgres",)
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    abrupt = signal.SIGQUIT  # like a crash, but its child processes end too

    def __init__(self, *options):
        super().__init__(*options)
        self.url = f"postgresql://worktop:{self.password}@127.0.0.1:{self.port}/postgres"

    def command(self):
        return [self.program(), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", *self.options]

    def __enter__(self):
        (self.folder / "password").write_text(self.password)
        if self.user:
            shutil.chown(self.folder, self.user)
        options = ["-U", "worktop", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N"]
        initdb = [Path(self.program()).with_name("initdb"), *options, "data"]
        subprocess.run(initdb, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)
        super().__enter__()
        if self.run("SELECT FROM pg_available_extensions WHERE name = 'vector'"):
            self.run("CREATE EXTENSION vector")
        return self

    def ready(self):
        try:
            return self.run("SELECT 1")
        except psycopg.OperationalError:
            return False

    def run(self, statement, url=None):
        with psycopg.connect(url or self.url, autocommit=True) as db:
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.rownumber is not None else []

    def new_url(self):
        """Of a store that no one has used."""
        schema = f"t{secrets.token_hex(4)}"
        self.run(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema},public"


class PgBouncer(Server):
    """In transaction mode, with one connection to `postgres` for all its clients."""

    programs = ("pgbouncer",)
    user = Postgres.user

    def __init__(self, postgres):
        super().__init__()
        database = f"t{secrets.token_hex(4)}"
        postgres.run(f"CREATE DATABASE {database}")
        self.url = f"postgresql://worktop@127.0.0.1:{self.port}/pooled"
        target = f"host=127.0.0.1 port={postgres.port} dbname={database} user=worktop password={postgres.password}"
        listen = f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any"
        pool = "pool_mode = transaction\ndefault_pool_size = 1"
        (self.folder / "pool.ini").write_text(f"[databases]\npooled = {target}\n[pgbouncer]\n{listen}\n{pool}\n")
        if self.user:
            shutil.chown(self.folder, self.user)

    def command(self):
        return [self.program(), "pool.ini"]

    ready, run = Postgres.ready, Postgres.run
