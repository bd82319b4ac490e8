"""How the service hears that it is to stop."""

import signal
import sys
import time


class StopSignal:
    """Ends the service at its next pause. An exit from the handler itself can be lost in a fork."""

    def __init__(self) -> None:
        self._received = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._receive)

    def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self._received and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 0.2))
        if self._received:
            sys.exit(0)

    def _receive(self, *_: object) -> None:
        self._received = True
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C does not wait
