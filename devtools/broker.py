"""A real Apache Kafka on loopback, for tests and the demo: `python -m devtools.broker`.

It runs in a container where a Docker engine answers, and otherwise from the broker's jars on Java 17.
"""

import argparse
import contextlib
import fcntl
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from devtools.places import CACHE

VERSION = "4.1.1"
_CLUSTER_ID = "Y2xpcG1pbGwtYnJva2VyMQ"
_START_SECONDS = 180
_JVM_FLAGS = ["-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Xshare:auto"]
_POM = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>clipmill</groupId><artifactId>broker</artifactId><version>1</version><dependencies>
<dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version></dependency>
<dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
</dependencies></project>"""
_PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "num.network.threads": 2,
    "num.io.threads": 2,
}


class NoBroker(RuntimeError):
    """This machine cannot run a broker. The message says what to install."""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _answers(*command: str) -> bool:
    try:
        return subprocess.run(command, capture_output=True, timeout=20).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def _jars() -> Path:
    """The folder of the broker's jars, fetched on first use."""
    jars = CACHE / f"kafka-{VERSION}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "kafka.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if jars.exists():
            return jars
        if shutil.which("mvn") is None:
            raise NoBroker("Kafka needs a Docker engine, or Java 17 with Maven; Maven (`mvn`) is not installed")
        print(f"Fetching Kafka {VERSION} with Maven", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            Path(folder, "pom.xml").write_text(_POM)
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
            maven = subprocess.run(["mvn", "-q", "-B", goal, "-DoutputDirectory=lib"], cwd=folder, capture_output=True)
            if maven.returncode:
                raise NoBroker(f"Maven could not fetch Kafka:\n{maven.stdout.decode()[-2000:]}")
            Path(folder, "lib").rename(jars)
    return jars


class _OnJava:
    bind = "127.0.0.1"

    def __init__(self, folder: Path, ports: list[int]) -> None:
        # `--dry-run` loads the main class, which a Java before 17 cannot do.
        self._java = ["java", *_JVM_FLAGS, "-cp", f"{_jars()}/*"]
        if not _answers(*self._java, "--dry-run", "kafka.Kafka"):
            raise NoBroker("Kafka needs a Docker engine, or Java 17 or later; the `java` on PATH is older")
        self._folder = folder
        self.data = folder / "data"
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        properties = str(self._folder / "server.properties")
        with (self._folder / "broker.log").open("wb") as log:
            if not self.data.exists():
                storage = ["kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", properties]
                subprocess.run([*self._java, *storage], stdout=log, stderr=log)
            # The subshell kills the broker when our end of the pipe closes, however this process ends.
            tied = 'exec 3<&0; (read -r _ <&3 || kill -9 $$) & exec "$@"'
            command = ["sh", "-c", tied, "sh", *self._java, "kafka.Kafka", properties]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
            )

    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def log(self) -> str:
        return (self._folder / "broker.log").read_text(errors="replace")

    def stop(self, signal_number: int) -> None:
        if self._process is not None:
            self._process.send_signal(signal_number)
            self._process.communicate(b"\n")
            self._process = None

    def remove(self) -> None:
        self.stop(signal.SIGKILL)


class _InDocker:
    bind = "0.0.0.0"  # Inside the container. Its ports are published on loopback alone.
    data = Path("/tmp/data")

    def __init__(self, folder: Path, ports: list[int]) -> None:
        from testcontainers.core.container import DockerContainer

        folder.chmod(0o755)
        tools, properties = "/opt/kafka/bin", "/config/server.properties"
        script = (
            f"{tools}/kafka-storage.sh format --ignore-formatted -t {_CLUSTER_ID} -c {properties}"
            f" && exec {tools}/kafka-server-start.sh {properties}"
        )
        # testcontainers' reaper removes the container if this process dies.
        self._container = DockerContainer(f"apache/kafka:{VERSION}", command=["sh", "-c", script])
        self._container.with_volume_mapping(str(folder), "/config")
        self._container.ports.update({port: ("127.0.0.1", port) for port in ports})
        self._since: float | None = None

    def start(self) -> None:
        first, self._since = self._since is None, time.time()
        (self._container if first else self._container.get_wrapped_container()).start()

    def running(self) -> bool:
        container = self._container.get_wrapped_container()
        container.reload()
        return container.status == "running"

    def log(self) -> str:
        return self._container.get_wrapped_container().logs(since=self._since).decode(errors="replace")

    def stop(self, signal_number: int) -> None:
        self._container.get_wrapped_container().kill(int(signal_number))
        self._container.get_wrapped_container().wait()

    def remove(self) -> None:
        if self._since is not None:
            self._container.stop()


class Broker:
    """One broker, as a context manager. `stop` and `start` keep its ports and its data; leaving deletes the data.

    With `secure`, it also listens for SASL over TLS at `secure_address`, and `properties` must configure that.
    Entering raises NoBroker if there is neither Docker nor Java.
    """

    def __init__(
        self,
        port: int = 0,
        properties: Mapping[str, object] | None = None,
        secure: bool = False,
        controller_port: int = 0,
    ) -> None:
        self._controller_port = controller_port or free_port()
        self._in_cluster = bool(controller_port)
        self._ports = {"PLAINTEXT": port or free_port(), **({"SASL_SSL": free_port()} if secure else {})}
        self._properties = {**_PROPERTIES, **(properties or {})}
        self.address = f"127.0.0.1:{self._ports['PLAINTEXT']}"
        self.secure_address = f"127.0.0.1:{self._ports['SASL_SSL']}" if secure else None

    def __enter__(self) -> Self:
        in_docker = not self._in_cluster and _answers("docker", "info")
        if not in_docker and not _answers("java", "-version"):
            raise NoBroker("Kafka needs a Docker engine, or Java 17 with Maven; neither was found")
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="clipmill-kafka-")))
            self._server = (_InDocker if in_docker else _OnJava)(folder, list(self._ports.values()))
            stack.callback(self._server.remove)
            (folder / "server.properties").write_text(self._configuration())
            self.start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _configuration(self) -> str:
        controller = f"127.0.0.1:{self._controller_port}"
        listeners = [f"{name}://{self._server.bind}:{port}" for name, port in self._ports.items()]
        properties = {
            "listeners": ",".join([*listeners, f"CONTROLLER://{controller}"]),
            "advertised.listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in self._ports.items()),
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": self._server.data,
            **self._properties,
        }
        return "".join(f"{key}={value}".replace("\n", "\\n") + "\n" for key, value in properties.items())

    def start(self) -> None:
        """Start the broker, and wait until it serves."""
        self._server.start()
        deadline = time.monotonic() + _START_SECONDS
        while "Kafka Server started" not in (log := self._server.log()):
            if "Address already in use" in log:
                raise NoBroker(f"another program listens on {self.address}; stop it, or choose another port")
            if not self._server.running() or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{log[-4000:]}")
            time.sleep(0.2)

    def stop(self, *, kill: bool = False) -> None:
        """Shut the broker down, or with `kill` crash it."""
        self._server.stop(signal.SIGKILL if kill else signal.SIGTERM)


@contextlib.contextmanager
def cluster(size: int = 3, **properties: object) -> Iterator[list[Broker]]:
    """Brokers that hold every record on each of them, and survive the loss of one. They always run on Java."""
    ports = dict(enumerate((free_port() for _ in range(size)), 1))
    shared = {
        "controller.quorum.voters": ",".join(f"{node}@127.0.0.1:{port}" for node, port in ports.items()),
        **dict.fromkeys(("default.replication.factor", "offsets.topic.replication.factor"), size),
        "transaction.state.log.replication.factor": size,
        **dict.fromkeys(("min.insync.replicas", "transaction.state.log.min.isr"), size - 1),
        "broker.heartbeat.interval.ms": 1000,
        "broker.session.timeout.ms": 5000,
        **properties,
    }
    brokers = [Broker(properties={**shared, "node.id": node}, controller_port=port) for node, port in ports.items()]
    # None serves before most of them run.
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(size) as threads:
        yield list(threads.map(stack.enter_context, brokers))


def main() -> None:
    from clipmill.kafka import create_topics
    from clipmill.settings.kafka import KafkaSettings

    parser = argparse.ArgumentParser(description="Run a local Kafka with clipmill's topics. Its data ends with it.")
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt), Broker(port) as broker:
            create_topics(KafkaSettings(bootstrap_servers=broker.address), partitions=4)
            print(
                f"Kafka is ready on {broker.address}, with clipmill's topics created. Ctrl-C stops it.", file=sys.stderr
            )
            signal.pause()
    except NoBroker as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
