"""Lets a program see whether the bridge has hooked it."""

import ctypes
import sys


def hooked():
    """Before 3.12, of the calling thread alone."""
    if sys.version_info >= (3, 12):
        return sys.monitoring.get_tool(4) is not None
    # sys.getprofile() doesn't show a C function, so read PyThreadState.c_profilefunc.
    ctypes.pythonapi.PyThreadState_Get.restype = ctypes.c_void_p
    offset = 64 if sys.version_info >= (3, 11) else 56
    return bool(ctypes.c_void_p.from_address(ctypes.pythonapi.PyThreadState_Get() + offset))
