"""usage: timed.py LIBRARY NATIVE PYTHON LAUNCHES. Prints nanoseconds a launch at that depth."""

import ctypes
import sys

library = ctypes.CDLL(sys.argv[1])
library.time_at_depth.restype = ctypes.c_double
native, python, launches = map(int, sys.argv[2:])

# Distinct functions, with paths and line tables about as long as a framework's.
call = f"library.time_at_depth({native}, {launches})"
body = "    value = max(len(sys.argv), 1) + 1\n" * 20
for level in range(python - 1):
    file = f"/home/user/project/.venv/lib/python3/site-packages/framework/modules/layer_{level}.py"
    exec(compile(f"def forward_{level}():\n{body}    return {call}", file, "exec"))  # noqa: S102
    call = f"forward_{level}()"
print(globals()[call.removesuffix("()")]())
