"""The signals by which a user or a scheduler asks for an orderly end, or warns of one."""

import signal

#: A scheduler sends these to every process of a job, as `sbatch --signal` does before its time
#: limit. They are meant for the user's programs.
FORWARDED_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)


def ignore_forwarded_signals() -> None:
    """Only for a process that starts no program of the user's, which would inherit this."""
    for number in FORWARDED_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def stop_signals() -> list[signal.Signals]:
    """The signals that stop a run: not SIGHUP under `nohup`. Call it before handlers are set."""
    has_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *(() if has_nohup else (signal.SIGHUP,))]
