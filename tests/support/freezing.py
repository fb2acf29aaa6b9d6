"""Suspending a process, with SIGSTOP or with what Windows has in its place."""

import ctypes
import os
import signal
import sys

# A statement with which a program suspends itself.
FREEZE_ITSELF = (
    "import ctypes; ctypes.windll.ntdll.NtSuspendProcess(ctypes.c_void_p(-1))"
    if sys.platform == "win32"
    else "import signal; signal.raise_signal(signal.SIGSTOP)"
)


def freeze(pid):
    _on_windows("NtSuspendProcess", pid) if sys.platform == "win32" else os.kill(pid, signal.SIGSTOP)


def thaw(pid):
    _on_windows("NtResumeProcess", pid) if sys.platform == "win32" else os.kill(pid, signal.SIGCONT)


def _on_windows(function, pid):
    import _winapi

    handle = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)
    try:
        assert getattr(ctypes.windll.ntdll, function)(ctypes.c_void_p(handle)) == 0
    finally:
        _winapi.CloseHandle(handle)
