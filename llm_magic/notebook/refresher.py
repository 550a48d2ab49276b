"""Redraws a live view off the kernel's thread, without slowing the run that it shows."""

import logging
import threading
import time
from collections.abc import Callable

SHORTEST_PAUSE = 0.3
# Resting this many times as long as a refresh took holds it under 5% of one core.
REST_FACTOR = 20

log = logging.getLogger(__name__)


class Refresher:
    """Calls `refresh` on a thread soon after `request`. Requests that pile up are served by one call."""

    def __init__(self, refresh: Callable[[], None]) -> None:
        self._refresh = refresh
        self._lock = threading.Lock()
        self._wanted = self._running = False

    def request(self) -> None:
        with self._lock:
            self._wanted = True
            if not self._running:
                self._running = True
                threading.Thread(target=self._work, name="llm_magic refresh", daemon=True).start()

    def _work(self) -> None:
        before = 0.0
        while True:
            with self._lock:
                self._running, self._wanted = self._wanted, False
                if not self._running:
                    return
            started = time.thread_time()
            try:
                self._refresh()
            except Exception:
                # A traceback from this thread would land in whichever cell is running.
                log.debug("A refresh failed.", exc_info=True)
            took = time.thread_time() - started
            # One slow refresh, such as the first with its imports, is no reason for a long rest.
            time.sleep(max(SHORTEST_PAUSE, REST_FACTOR * min(took, before)))
            before = took
