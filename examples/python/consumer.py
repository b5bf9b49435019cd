"""Prints a group's messages, one payload a line, until it is interrupted."""

import argparse
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc

from connection import BrokerError, Connection, Retries, Stream, add_flags, connect, locate
from lanemq.v1.broker_pb2 import Attach, ConsumeRequest, ConsumeResponse, Reclaim, Report, Run
from lanemq.v1.message_pb2 import Message

Handler = Callable[[Message], None]

# A consumer that dies keeps its run from the others for so long.
LEASE_SECONDS = 60
RUN_LENGTH = 64
CREDIT_BYTES = 1 << 20


class Conversation:
    """One Consume stream: numbers its requests, and keeps the lease alive."""

    def __init__(self, broker: Connection, attach: Attach) -> None:
        self._lock = threading.Lock()  # Heartbeats come from gRPC's thread.
        self._sequence = 0
        self._sent_at: dict[int, float] = {}
        self.lease_end = 0.0
        with self._lock:
            self._stream: Stream[ConsumeRequest, ConsumeResponse] = Stream(
                broker, "Consume", ConsumeResponse, lambda: self.send(ConsumeRequest(heartbeat=True))
            )
            self._send(ConsumeRequest(attach=attach, credit_bytes=CREDIT_BYTES))

    def send(self, request: ConsumeRequest) -> int:
        """Returns the request's sequence number."""
        with self._lock:
            return self._send(request)

    def _send(self, request: ConsumeRequest) -> int:
        self._sequence += 1
        request.sequence, request.window, request.run_length = self._sequence, 1, RUN_LENGTH
        self._sent_at[self._sequence] = time.monotonic()
        self._stream.send(request)
        return self._sequence

    def receive(self) -> ConsumeResponse | None:
        response = self._stream.receive()
        with self._lock:
            if response is not None and response.renewed in self._sent_at:
                self.lease_end = self._sent_at[response.renewed] + LEASE_SECONDS
                self._sent_at = {n: at for n, at in self._sent_at.items() if n > response.renewed}
        return response

    def close(self) -> None:
        self._stream.close()


class Member:
    """Reads one partition, a run at a time."""

    def __init__(self, broker: Connection, attach: Attach, handle: Handler, stop: threading.Event) -> None:
        self._broker, self._attach, self._handle, self._stop = broker, attach, handle, stop
        # What the next stream must reclaim, by the request whose report is not yet durable.
        self._unsettled: list[tuple[int, Reclaim]] = []
        self._retries = Retries()

    def run(self) -> None:
        """Returns after stop, once every confirm is durable. An error stops the other members too."""
        try:
            while True:
                try:
                    return self._converse()
                except grpc.RpcError as error:
                    self._retries.wait(error)
        finally:
            self._stop.set()

    def _converse(self) -> None:
        self._attach.generation += 1
        self._unsettled = [(1, reclaim) for _, reclaim in self._unsettled]
        attach = Attach(reclaims=[reclaim for _, reclaim in self._unsettled])
        attach.MergeFrom(self._attach)
        conversation, leaving = Conversation(self._broker, attach), False
        try:
            while (response := conversation.receive()) is not None:
                self._retries = Retries()
                self._attach.term, self._attach.incarnation = response.term, response.incarnation
                self._unsettled = [(n, reclaim) for n, reclaim in self._unsettled if n > response.durable]
                if leaving:
                    continue
                for run in response.runs:
                    self._work(conversation, run, response.incarnation)
                if leaving := self._stop.is_set():
                    conversation.send(ConsumeRequest(leave=True))
        finally:
            conversation.close()

    def _work(self, conversation: Conversation, run: Run, incarnation: int) -> None:
        report, reclaim = Report(token=run.token, end=True), None
        for offset, serialized in zip(run.offsets, run.messages):
            # Past the lease, another consumer may have the lane.
            if self._stop.is_set() or time.monotonic() >= conversation.lease_end:
                break
            message = Message.FromString(serialized)
            reclaim = Reclaim(
                state=Reclaim.STATE_HANDLED, token=run.token, incarnation=incarnation,
                key=message.key, sub_key=message.sub_key, offset=offset,
            )
            try:
                self._handle(message)
            except Exception as error:
                report.nack.attempt = run.attempt if report.confirmed == 0 else 1
                report.nack.reason = ascii(error)[:1024]
                reclaim.state = Reclaim.STATE_FAILED
                reclaim.nack.CopyFrom(report.nack)
                break
            report.confirmed += 1
        sequence = conversation.send(ConsumeRequest(reports=[report], credit_bytes=sum(map(len, run.messages))))
        if reclaim is not None:
            self._unsettled.append((sequence, reclaim))


def consume(broker: Connection, topic: str, group: str, handle: Handler, stop: threading.Event) -> None:
    """Calls handle, on a thread for each partition, until stop. A message for which it raises comes again."""
    partitions, _ = locate(broker, topic)
    members = [
        Member(broker, Attach(
            partition=partition, group=group, consumer=uuid.uuid4().bytes, lease_ms=1000 * LEASE_SECONDS, name="python",
        ), handle, stop)
        for partition in partitions
    ]
    with ThreadPoolExecutor(len(members)) as threads:
        list(threads.map(Member.run, members))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topic")
    parser.add_argument("--group", required=True)
    add_flags(parser)
    args = parser.parse_args()
    stop, printing = threading.Event(), threading.Lock()
    failures: list[OSError] = []

    def show(message: Message) -> None:
        try:
            with printing:
                sys.stdout.buffer.write(message.payload + b"\n")
                sys.stdout.buffer.flush()
        except OSError as error:
            failures.append(error)
            stop.set()
            raise

    with closing(connect(args)) as broker:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        consume(broker, args.topic, args.group, show, stop)
    if failures:
        raise failures[0]


if __name__ == "__main__":
    try:
        main()
    except (BrokerError, OSError, ValueError) as problem:
        sys.exit(f"consumer: {problem}")
