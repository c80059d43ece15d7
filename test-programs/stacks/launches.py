"""usage: launches.py LAUNCHER SCENARIO. Prints, for each launch, the stack that `traceback` gives."""

# Generated code is what is being traced.
# ruff: noqa: S102

import asyncio
import atexit
import ctypes
import json
import sys
import threading
import time
import traceback

launcher = ctypes.CDLL(sys.argv[1])
launcher.start()


def say_stack():
    """Returns no arguments, so that it can share a line with the launch."""
    frames = traceback.walk_stack(sys._getframe(1))
    said = [{"file": f.f_code.co_filename, "line": line, "function": f.f_code.co_name} for f, line in frames]
    # As the shim replaces the bytes of a path that are not UTF-8.
    print(json.dumps(said).replace("\\udcff", "\\ufffd"), flush=True)
    return ()


def launch():
    launcher.launch(*say_stack())


def run(source, file):
    exec(compile(source, file, "exec"), {"launch": launch})


class Layer:
    def __init__(self):
        launch()

    def __call__(self):
        return [launch() for _ in range(2)]

    def __del__(self):
        launch()


class Path(str):
    pass


def generator():
    yield launch()
    try:
        raise ValueError
    except ValueError:
        yield from (launch() for _ in "a")


async def coroutine():
    await asyncio.sleep(0)
    launch()


def forms():
    # Often enough for the interpreter to specialise the calls.
    for _ in range(70):
        Layer()()
    list(generator())
    asyncio.run(coroutine())
    thread = threading.Thread(target=launch)
    thread.start()
    thread.join()
    for name in ("café", "模型", "𠀋"):
        run(f"def {name}(): launch()\n{name}()", f"/{name}/model.py")
    run("launch()", "/not\udcffutf8.py")
    run("launch()", Path("/subclass/模型.py"))
    # Steps of every length through the line table, forwards and back, and far along a line.
    for gap in (1, 2, 3, 127, 128, 300, 5000):
        blank = "\n" * gap
        run(
            f"x = 1{blank}max(1,{blank}2 or 3,{blank}launch() or 0, key=lambda _: launch() or 0){blank}launch()", "gaps"
        )
    run("x = id(1); " * 300 + "launch()\nlaunch()", "wide")
    atexit.register(launch)


def reuse():
    """Code objects that differ in one respect each, and take the address of the one before."""
    addresses = []
    for turn in range(60):
        file, name, gap = f"{turn // 20}.py", f"f{turn // 5 % 4}", "\n" * (1 + turn % 5)
        scope = {"launch": launch}
        exec(compile(f"def {name}():{gap} launch()", file, "exec"), scope)
        addresses.append(id(scope[name].__code__))
        scope.pop(name)()
    assert len(set(addresses)) < len(addresses) / 2, "no address was reused, so nothing was tested"


def repeats():
    for _ in range(100):
        launch()
        launch()


def native_thread():
    launcher.launch_on_native_thread()


def shutdown():
    launcher.launch_at_exit()


def daemon():
    launched = threading.Event()
    has_launched = ctypes.CFUNCTYPE(None)(launched.set)
    threading.Thread(target=lambda: launcher.launch_forever(has_launched), daemon=True).start()
    launched.wait()
    time.sleep(0.01)


globals()[sys.argv[2]]()
