"""Runs a trial in a child process, so that a crash or a hang is only a finding."""

import faulthandler
import os
import signal
import tempfile
import traceback

SECONDS = 30


def fault_of(trial, *arguments):
    """What `trial` returns or raises, or how it died. An empty string means that all is well."""
    with tempfile.TemporaryFile("w+", errors="backslashreplace") as report:
        if not (child := os.fork()):
            try:
                faulthandler.disable()
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(SECONDS)
                report.write(trial(*arguments) or "")
            except BaseException:
                report.write(traceback.format_exc(-6))
            finally:
                report.flush()
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        report.seek(0)
        if not status:
            return report.read()
    return "it hangs" if status == -signal.SIGALRM else f"it died with status {status}"
