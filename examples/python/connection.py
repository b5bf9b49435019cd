"""What the producer and the consumer share: a channel, streams and retries."""

import queue
import random
import time
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import grpc
from google.protobuf.message import Message

from lanemq.v1 import admin_pb2, message_pb2

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)

# How long the broker may be away, in seconds.
PATIENCE = 120.0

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


def connect(addr: str) -> grpc.Channel:
    """Connects to any node, which forwards to the others."""
    return grpc.insecure_channel(addr, options=[
        ("grpc.max_receive_message_length", 16 << 20),
        ("grpc.keepalive_time_ms", 10_000),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.max_reconnect_backoff_ms", 1000),
    ])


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


def locate(channel: grpc.Channel, name: str) -> tuple[list[message_pb2.Partition], bool]:
    """Returns a topic's partitions, and whether it is spread. A missing topic is made."""
    call = channel.unary_unary(
        "/lanemq.v1.AdminService/LocateTopic",
        admin_pb2.LocateTopicRequest.SerializeToString,
        admin_pb2.LocateTopicResponse.FromString,
    )
    retries = Retries()
    while True:
        try:
            topic: admin_pb2.Topic = call(admin_pb2.LocateTopicRequest(topic=name, create=True), timeout=10).topic
        except grpc.RpcError as error:
            retries.wait(error)
            continue
        indexes = range(len(topic.partitions))
        return [message_pb2.Partition(topic=name, index=i, topic_id=topic.id) for i in indexes], topic.spread


class Stream(Generic[Request, Response]):
    """One call of BrokerService. on_idle is called after each second without a request."""

    def __init__(
        self, channel: grpc.Channel, method: str, response: type[Response], on_idle: Callable[[], object] = lambda: None
    ) -> None:
        # Holds a request or two, since each answers something that the broker sent.
        self._requests: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        self._on_idle = on_idle
        call = channel.stream_stream(f"/lanemq.v1.BrokerService/{method}", response_deserializer=response.FromString)
        self._call = call(self._serialized())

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
