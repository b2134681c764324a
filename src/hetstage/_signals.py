"""The signals by which a user or a scheduler asks for an orderly end."""

import signal


def stop_signals() -> list[signal.Signals]:
    """Without SIGHUP under `nohup`. Call it before handlers are set."""
    has_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *(() if has_nohup else (signal.SIGHUP,))]
