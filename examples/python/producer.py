"""Publishes each line of standard input as one message."""

import argparse
import json
import sys
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import closing

import grpc

from connection import BrokerError, Connection, Retries, Stream, add_flags, connect, locate
from lanemq.v1.broker_pb2 import Open, ProduceRequest, ProduceResponse
from lanemq.v1.message_pb2 import Message, Partition

MAX_PAYLOAD_BYTES = 4 << 20
# Small enough that one read's lines fit a request.
READ_BYTES = 4 << 10


class Outlet:
    """Writes to one partition, a request at a time."""

    def __init__(self, broker: Connection, partition: Partition) -> None:
        self._broker = broker
        self._open = ProduceRequest(open=Open(partition=partition, producer=uuid.uuid4().bytes))
        self._sequence = 0
        self._stream: Stream[ProduceRequest, ProduceResponse] | None = None

    def publish(self, messages: list[Message]) -> None:
        """Returns once the messages are stored. A resend keeps its number, so it stores nothing twice."""
        self._sequence += 1
        serialized = [message.SerializeToString() for message in messages]
        began, retries = time.monotonic(), Retries()
        response = None
        while response is None:
            try:
                if self._stream is None:
                    self._stream = Stream(self._broker, "Produce", ProduceResponse)
                    self._stream.send(self._open)
                    self._stream.receive()
                age_ms = int(1000 * (time.monotonic() - began))
                self._stream.send(ProduceRequest(sequence=self._sequence, age_ms=age_ms, messages=serialized))
                if (response := self._stream.receive()) is None:
                    raise BrokerError("the stream ended without an answer, so the outcome is unknown")
            except grpc.RpcError as error:
                self.close()
                retries.wait(error)
        if response.refused_messages:
            refusal = response.refused_messages[0]
            raise BrokerError(f"message {messages[refusal.first].id} is refused: {refusal.error.reason}")

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
            self._stream = None


class Producer:
    """Publishes to one topic, for one thread."""

    def __init__(self, broker: Connection, topic: str) -> None:
        partitions, self._spread = locate(broker, topic)
        self._outlets = [Outlet(broker, partition) for partition in partitions]

    def publish(self, messages: list[Message]) -> None:
        """Takes up to 16,384 messages and 15 MiB. After a BrokerError, some of them may be stored."""
        shares: dict[int, list[Message]] = {}
        for message in messages:
            shares.setdefault(self._partition_of(message), []).append(message)
        for index, share in shares.items():
            self._outlets[index].publish(share)

    def _partition_of(self, message: Message) -> int:
        if message.key and self._spread:
            hashed = f"{message.key}\0{message.sub_key}"
        else:
            hashed = message.key or message.dedup_id or message.id  # The last may go anywhere.
        return zlib.crc32(hashed.encode()) % len(self._outlets)

    def close(self) -> None:
        for outlet in self._outlets:
            outlet.close()


def read_lines() -> Iterator[list[bytes]]:
    """Yields the lines that have arrived, without waiting for more."""
    rest = b""
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
        while data := stdin.read(READ_BYTES):
            *lines, rest = (rest + data).split(b"\n")
            yield lines
            if len(rest) > MAX_PAYLOAD_BYTES:
                raise ValueError(f"a line is longer than {MAX_PAYLOAD_BYTES} bytes")
    yield [rest]


def to_message(line: bytes, key_field: str | None) -> Message:
    message = Message(id=str(uuid.uuid4()), payload=line)
    if key_field is not None:
        try:
            message.key = json.loads(line)[key_field]
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"the line {line[:80]!r} is no JSON object with a string in {key_field!r}") from error
    return message


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topic")
    add_flags(parser)
    parser.add_argument("--key-field", help="the field of each JSON line that has its key")
    args = parser.parse_args()
    with closing(connect(args)) as broker:
        producer = Producer(broker, args.topic)
        try:
            for lines in read_lines():
                producer.publish([to_message(line, args.key_field) for line in lines if line])
        finally:
            producer.close()


if __name__ == "__main__":
    try:
        main()
    except (BrokerError, OSError, ValueError) as problem:
        sys.exit(f"producer: {problem}")
