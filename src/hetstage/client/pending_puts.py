"""Puts that have returned while their data is still the caller's, and closing in good order."""

import sys
import threading
from contextlib import suppress
from itertools import starmap
from weakref import WeakSet

from hetstage import _engine
from hetstage.client.blocks import Block
from hetstage.client.engine_errors import translating
from hetstage.errors import HetstageError


class Loan:
    """A block that `put(..., borrow=True)` has left in your buffer. Dropping the loan reclaims the
    buffer, and so does the exit from its `with` block."""

    def __init__(self, loan: _engine.Loan, block: Block) -> None:
        self._loan = loan
        self._name, self._step = block.name, block.step

    @property
    def returned(self) -> bool:
        """Whether the buffer is yours again: the block has been copied, or is no longer wanted."""
        return self._loan.is_over()

    def reclaim(self) -> None:
        """Copy the block into staging if it is still wanted, and take the buffer back."""
        with translating("reclaim", self._name, self._step):
            self._loan.reclaim()

    def __enter__(self) -> "Loan":
        return self

    def __exit__(self, *_: object) -> None:
        self.reclaim()


class Outstanding:
    """Lets go of the arrays of loans that are over, even if the program keeps those loans."""

    def __init__(self, client: _engine.Client) -> None:
        self._client = client
        self._lent: WeakSet[_engine.Loan] = WeakSet()
        self._lock = threading.RLock()
        self._next_sweep = 0
        #: A step whose block was left in a generator that was then closed.
        self.abandoned_step: int | None = None

    def lend(self, block: Block, timeout: float | None) -> Loan:
        # A few loans are swept at every call, as their arrays may be large; many, less often.
        if len(self._lent) >= self._next_sweep:
            self._sweep()
        made: list[_engine.Loan] = []
        try:
            # Python runs signal handlers as a call returns, where Ctrl-C would lose a plain result.
            made.extend(starmap(self._client.lend, [(block, timeout)]))
            with self._lock:
                self._lent.add(made[0])
            return Loan(made[0], block)
        except BaseException:
            if made:  # The caller gets no loan, and will reuse the buffer at once.
                with suppress(HetstageError):
                    Loan(made[0], block).reclaim()
            raise

    def _sweep(self) -> None:
        with self._lock:
            self._lent -= {loan for loan in self._lent if loan.is_over()}
            self._next_sweep = len(self._lent) + len(self._lent) // 16

    def close(self) -> None:
        # After an uncaught exception it leaves as failed, so that readers see a cut stream.
        uncaught = getattr(sys, "last_type", None)
        is_dying = not threading.main_thread().is_alive() and not hasattr(sys, "ps1")
        failure = f"raised {uncaught.__name__}" if uncaught and is_dying else ""
        step, self.abandoned_step = self.abandoned_step, None
        with translating("close"):
            self._client.close(failure or ("" if step is None else f"abandoned step {step}"))
        if self._lent:
            self._sweep()
        if step is not None and not failure:
            raise ValueError(
                f"step {step} has been taken back, as a generator was left inside its `stage.step` "
                "block. Yield after the block."
            )

    def close_unasked(self) -> None:
        """For a stage that the program drops, or leaves open at its end. Nobody can catch this."""
        try:
            self.close()
        except (HetstageError, ValueError, KeyboardInterrupt) as error:
            _engine.fail_at_exit()
            print(f"hetstage: {type(error).__name__}: {error}", file=sys.stderr, flush=True)
