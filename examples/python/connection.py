"""What the producer and the consumer share: a connection, streams and retries."""

import argparse
import os
import queue
import random
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

import grpc
from google.protobuf.message import Message

from lanemq.v1 import admin_pb2, message_pb2

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)

# How long the broker may be away, in seconds.
PATIENCE = 120.0

OPTIONS = [
    ("grpc.max_receive_message_length", 16 << 20),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_reconnect_backoff_ms", 1000),
]

# Any other status is a fault of the connection, or passes by itself.
FINAL = {
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.ALREADY_EXISTS,
    grpc.StatusCode.DATA_LOSS,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNIMPLEMENTED,
}


class BrokerError(Exception):
    """The broker has refused, or has been away for too long."""


class Connection:
    """A channel to any node, which forwards to the others, and the metadata for each call on it."""

    def __init__(self, addr: str, token: str = "", authority: bytes | None = None) -> None:
        """With an authority's PEM certificate, it uses TLS."""
        # gRPC would quote a value that is unfit for a header in its error.
        if not re.fullmatch(r"[!-~]{0,256}", token):
            raise ValueError("a token is up to 256 characters of printable ASCII, without spaces")
        self.metadata = [("authorization", f"Bearer {token}")] if token else []
        if authority is None:
            self.channel = grpc.insecure_channel(addr, OPTIONS)
        else:
            self.channel = grpc.secure_channel(addr, grpc.ssl_channel_credentials(authority), OPTIONS)

    def close(self) -> None:
        self.channel.close()


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Adds those that connect reads. None takes the token itself, which would show in ps."""
    parser.add_argument("--addr", default="127.0.0.1:7450")
    parser.add_argument("--token-file", type=Path, help="a file with the token (default: LANEMQ_TOKEN has it)")
    parser.add_argument("--tls-ca", type=Path, help="connect with TLS, and trust the authority in this PEM file")


def connect(args: argparse.Namespace) -> Connection:
    try:
        token = args.token_file.read_text("utf-8-sig") if args.token_file else os.environ.get("LANEMQ_TOKEN", "")
    except OSError as error:  # Its name may be a token in the wrong place.
        raise ValueError(f"--token-file: {error.strerror}") from None
    return Connection(args.addr, token.strip(), args.tls_ca.read_bytes() if args.tls_ca else None)


class Retries:
    """Paces the tries of one operation."""

    def __init__(self) -> None:
        self._first_failure: float | None = None
        self._delay = 0.02

    def wait(self, error: grpc.RpcError) -> None:
        """Returns when it is time for another try, or raises BrokerError."""
        self._first_failure = self._first_failure or time.monotonic()
        if error.code() in FINAL:
            raise BrokerError(error.details()) from error
        if time.monotonic() - self._first_failure > PATIENCE:
            raise BrokerError(f"no answer, so the outcome is unknown: {error.details()}") from error
        time.sleep(self._delay * random.uniform(0.5, 1))
        self._delay = min(2 * self._delay, 1.0)


def locate(broker: Connection, name: str) -> tuple[list[message_pb2.Partition], bool]:
    """Returns a topic's partitions, and whether it is spread. A missing topic is made."""
    call = broker.channel.unary_unary(
        "/lanemq.v1.AdminService/LocateTopic",
        admin_pb2.LocateTopicRequest.SerializeToString,
        admin_pb2.LocateTopicResponse.FromString,
    )
    request, retries = admin_pb2.LocateTopicRequest(topic=name, create=True), Retries()
    while True:
        try:
            topic: admin_pb2.Topic = call(request, timeout=10, metadata=broker.metadata).topic
        except grpc.RpcError as error:
            retries.wait(error)
            continue
        indexes = range(len(topic.partitions))
        return [message_pb2.Partition(topic=name, index=i, topic_id=topic.id) for i in indexes], topic.spread


class Stream(Generic[Request, Response]):
    """One call of BrokerService. on_idle is called after each second without a request."""

    def __init__(
        self, broker: Connection, method: str, response: type[Response], on_idle: Callable[[], object] = lambda: None
    ) -> None:
        # Holds a request or two, since each answers something that the broker sent.
        self._requests: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        self._on_idle = on_idle
        call = broker.channel.stream_stream(f"/lanemq.v1.BrokerService/{method}", None, response.FromString)
        self._call = call(self._serialized(), metadata=broker.metadata)

    def _serialized(self) -> Iterator[bytes]:
        while True:
            try:
                request = self._requests.get(timeout=1)
            except queue.Empty:
                self._on_idle()
                continue
            if request is None:
                return
            yield request.SerializeToString()

    def send(self, request: Request) -> None:
        self._requests.put(request)

    def receive(self) -> Response | None:
        """Returns None if the stream has ended well, and raises grpc.RpcError if not."""
        response: Response | None = next(self._call, None)
        return response

    def close(self) -> None:
        self._call.cancel()
        self._requests.put(None)
