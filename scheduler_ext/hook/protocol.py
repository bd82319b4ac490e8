"""The messages between walltime.lua and the service: one question and one reply a connection."""

import re
import socket
from dataclasses import dataclass
from enum import StrEnum

MAX_QUESTION_BYTES = 1 << 19
MAX_TEXT_BYTES = 16_384
_QUESTION_HEADER = re.compile(rb"WT1 +(\d+)\n")
_QUESTION_HEADER_BYTES, _REPLY_HEADER_BYTES = 12, 23
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")

Question = dict[str, str]  # Slurm's names for a job's fields; one that is nil in Lua is absent


class Action(StrEnum):
    KEEP = "keep"
    SET_LIMIT = "time"  # to `amount` minutes
    DROP_TIME_MIN = "drop"
    KEEP_TIME_MIN = "same"  # apply the rest of an update, but not its TimeMin
    DELAY = "wait"  # the job may start `amount` seconds from now at the earliest
    UNKNOWN = "none"  # the hook is to act as if nobody had answered


@dataclass(frozen=True, slots=True)
class Reply:
    action: Action = Action.KEEP
    amount: int = 0
    text: str = ""  # for the user's terminal

    def encode(self) -> bytes:
        text = _CONTROL_CHARACTERS.sub("?", self.text).encode(errors="replace")[:MAX_TEXT_BYTES]
        return f"WT1 {self.action} {self.amount:7d} {len(text):5d}\n".encode() + text


def read_question(connection: socket.socket) -> Question:
    """Raises ValueError for anything but a whole question."""
    header = _QUESTION_HEADER.fullmatch(_receive(connection, _QUESTION_HEADER_BYTES))
    if not header or (size := int(header[1])) > MAX_QUESTION_BYTES:
        raise ValueError(f"not a question of at most {MAX_QUESTION_BYTES} bytes")
    words = _receive(connection, size).decode(errors="surrogateescape").split("\0")
    return dict(zip(words[:-1:2], words[1::2], strict=True))


def ask(path: str, question: Question, timeout_s: float = 2) -> Reply:
    """Ask as the hook does."""
    body = "".join(f"{key}\0{value}\0" for key, value in question.items()).encode()
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout_s)
        connection.connect(path)
        connection.sendall(b"WT1 %7d\n" % len(body) + body)
        _, action, amount, size = _receive(connection, _REPLY_HEADER_BYTES).decode().split()
        return Reply(Action(action), int(amount), _receive(connection, int(size)).decode())


def _receive(connection: socket.socket, size: int) -> bytes:
    received = b""
    while len(received) < size:
        if not (part := connection.recv(size - len(received))):
            raise ValueError("the question or its reply is cut short")
        received += part
    return received
