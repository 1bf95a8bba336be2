"""usage: oracle.py SCRIPT [ARG...]

Prints the script's own calls as CPython's sys.setprofile reports them.
"""

import sys

del sys.argv[0]
script = sys.argv[0]
depth = 0


def report(frame, event, argument):
    global depth
    if frame.f_code.co_filename != script:
        return
    if event == "call":
        print("  " * depth + frame.f_code.co_name)
    depth += {"call": 1, "return": -1}.get(event, 0)


with open(script) as file:
    code = compile(file.read(), script, "exec")
sys.setprofile(report)
exec(code, {"__name__": "__main__"})
