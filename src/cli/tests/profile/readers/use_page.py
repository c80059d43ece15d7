"""usage: PAGE SCENE  Uses a report in headless Chromium, and prints what it saw."""

import json
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
COUNT_RECTANGLES = """
    const fill = CanvasRenderingContext2D.prototype.fillRect;
    CanvasRenderingContext2D.prototype.fillRect = function (...sides) { window.rectangles++; fill.apply(this, sides); };
"""


def span(page):
    return [float(page.get_attribute("#timeline", f"data-{end}")) for end in ("from", "to")]


def last_track(page, across):
    """A point in the lowest track, `across` of the way over the canvas."""
    box = page.locator("#timeline").bounding_box()
    return box["x"] + across * box["width"], box["y"] + box["height"] - 12


def labels(page):
    return page.locator("td.label").all_text_contents()


def use_table(page):
    seen = {"by_total": labels(page)}
    page.locator("td.label").last.click()
    seen["whole_name"] = page.inner_text(".whole")
    page.locator("td.label").last.click()
    for order in ("by_count", "by_count_rising"):
        page.get_by_role("button", name="Count").click()
        seen[order] = labels(page)
    page.fill("#search", "FLOAT*")
    seen["searched"] = labels(page)
    page.mouse.click(*last_track(page, 0.5))
    seen["clicked"] = page.inner_text("#detail")
    wide = span(page)
    page.mouse.wheel(0, -400)
    page.wait_for_selector(f"#timeline:not([data-to='{page.evaluate('(ns) => `${ns}`', wide[1])}'])")
    narrow = span(page)
    page.mouse.down()
    page.mouse.move(*last_track(page, 0.3))
    page.mouse.up()
    return seen | {"zoomed_by": (wide[1] - wide[0]) / (narrow[1] - narrow[0]), "panned_ns": span(page)[0] - narrow[0]}


def click_last_launch(page):
    page.evaluate("window.rectangles = 0")
    page.get_by_role("button", name="Everything").click()
    page.wait_for_function("() => window.rectangles > 0")
    rectangles = page.evaluate("window.rectangles")
    # The view has a margin of a hundredth on each side, and a click reaches four pixels.
    x, y = last_track(page, 1)
    for back in range(1, 30):
        page.mouse.click(x - back, y)
        if "#" in page.inner_text("#detail"):
            break
    return {"clicked": page.inner_text("#detail"), "rectangles": rectangles}


address, scene = Path(sys.argv[1]).resolve().as_uri(), sys.argv[2]
chromium = shutil.which("chromium") or shutil.which("chromium-browser")
if not chromium:
    sys.exit("this test needs chromium on PATH; scripts/test installs it")
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page(offline=True)
    page.set_default_timeout(120_000)
    requests, errors = [], []
    page.on("request", lambda request: request.url == address or requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
    page.add_init_script(COUNT_RECTANGLES)
    page.goto(address)
    page.wait_for_selector("body[data-ready]")
    seen = {"open": lambda page: {}, "table": use_table, "last": click_last_launch}[scene](page)
    texts = {name: page.inner_text(f"#{name}") for name in ("verdict", "omissions")}
    print(json.dumps(seen | texts | {"title": page.title(), "requests": requests, "errors": errors}))
