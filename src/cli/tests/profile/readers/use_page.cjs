// usage: BROWSER STEPS  Uses reports in headless `chromium` or `firefox`, and prints what each step saw.
// STEPS is a JSON list of [verb, ...arguments]; the verbs are those of `verbs` below.

const fs = require("node:fs");
const { delimiter, join } = require("node:path");
const { pathToFileURL } = require("node:url");
const puppeteer = require("puppeteer-core");

// Only a browser that hangs takes this long, however loaded the machine is.
const PATIENCE_MS = 600_000;
const BROWSERS = {
  chromium: { programs: ["chromium", "chromium-browser"], browser: "chrome", args: ["--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"] },
  firefox: { programs: ["firefox-esr", "firefox"], browser: "firefox", extraPrefsFirefox: { "network.dns.disabled": true, "general.smoothScroll": false } },
};

// Runs in the page before its own script. It notes what the last painting wrote, and where.
function watchCanvas() {
  const pens = CanvasRenderingContext2D.prototype;
  const { scale, fillText, fillRect } = pens;
  pens.scale = function (...by) {
    window.painting = { texts: [], rectangles: 0 };
    scale.apply(this, by);
  };
  pens.fillText = function (text, x, y, ...room) {
    const { x: across, y: down } = this.getTransform().transformPoint({ x, y });
    window.painting.texts.push({ text, x: across, y: down });
    fillText.call(this, text, x, y, ...room);
  };
  pens.fillRect = function (...sides) {
    window.painting.rectangles++;
    fillRect.apply(this, sides);
  };
}

// Runs in the page. Of the row with this label, the columns in which a bar is at least this opaque.
function inkedColumns(label, least) {
  const canvas = document.getElementById("timeline");
  const { y } = window.painting.texts.find(({ text }) => text === label);
  const pen = canvas.getContext("2d");
  // The axis's rules cross the margin above the bars too, and no text reaches the bars' top.
  const [margin, bars] = [y - 11, y - 8].map((down) => pen.getImageData(0, down, canvas.width, 1).data);
  const columns = Array.from({ length: canvas.width }, (_, x) => x);
  return { y, columns: columns.filter((x) => bars[4 * x + 3] >= least && !margin[4 * x + 3]) };
}

function verbsOf(page, addresses) {
  const settle = () => page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
  const texts = (selector) => page.$$eval(selector, (all) => all.map((one) => one.innerText));
  const detail = async () => (await settle(), (await texts("#detail"))[0]);
  const span = () => page.$eval("#timeline", ({ dataset }) => [Number(dataset.from), Number(dataset.to)]);
  async function onCanvas(x, y) {
    const corner = await page.$eval("#timeline", (canvas) => (canvas.scrollIntoView({ block: "nearest" }), canvas.getBoundingClientRect().toJSON()));
    return [Math.round(corner.x + x), Math.round(corner.y + y)];
  }
  const clickAt = async (x, y) => (await page.mouse.click(...(await onCanvas(x, y))), detail());
  async function painted(start) {
    const all = await page.evaluate(() => window.painting.texts);
    return all.find(({ text }) => text.startsWith(start)) ?? Promise.reject(new Error(`no ${start} in ${JSON.stringify(all)}`));
  }
  const verbs = {
    async open(path) {
      addresses.push(pathToFileURL(path).href);
      await page.goto(addresses.at(-1));
      await page.waitForSelector("body[data-ready]");
      return page.title();
    },
    texts,
    text: async (selector) => (await texts(selector)).join("\n"),
    span,
    // A click on the first element of this selector that holds this text.
    async click(selector, text = "") {
      const at = (await texts(selector)).findIndex((own) => own.includes(text));
      if (at < 0) throw new Error(`no ${selector} holds ${text}`);
      await (await page.$$(selector))[at].click();
      return detail();
    },
    type: (text) => page.type("#search", text),
    press: async (key) => (await page.keyboard.press(key), detail()),
    // What the detail says after each of so many presses.
    async walk(key, count) {
      const seen = [];
      while (seen.length < count) seen.push(await verbs.press(key));
      return seen;
    },
    painting: () => page.evaluate(() => ({ ...window.painting, texts: window.painting.texts.map(({ text }) => text) })),
    async click_painted(start) {
      const { x, y } = await painted(start);
      return clickAt(x + 2, y);
    },
    ink: async (label) => (await page.evaluate(inkedColumns, label, 1)).columns.length,
    // Clicks on so many of a row's bars that are not dimmed, from its first to its last.
    async click_bright(label, count) {
      const { y, columns } = await page.evaluate(inkedColumns, label, 100);
      const seen = [];
      for (let nth = count > 1 ? 0 : 1, last = Math.max(1, count - 1); nth <= last; nth++) {
        seen.push(await clickAt(columns[Math.round((nth * (columns.length - 1)) / last)], y));
      }
      return seen;
    },
    async wheel(deltaY) {
      const before = await page.$eval("#timeline", ({ dataset }) => dataset.to);
      await page.mouse.move(...(await onCanvas(700, 30)));
      await page.mouse.wheel({ deltaY });
      await page.waitForSelector(`#timeline:not([data-to="${before}"])`);
      return span();
    },
    async drag(pixels) {
      await page.mouse.move(...(await onCanvas(700, 30)));
      await page.mouse.down();
      await page.mouse.move(...(await onCanvas(700 + pixels, 30)));
      await page.mouse.up();
      await settle();
      return span();
    },
    in_view: (selector) => page.$eval(selector, (one) => [one.getBoundingClientRect()].every(({ top, bottom }) => top >= 0 && bottom <= innerHeight)),
    screenshot: async (path) => void (await page.screenshot({ path })),
  };
  return async ([verb, ...given]) => {
    const seen = await verbs[verb](...given);
    await settle();
    return seen ?? null;
  };
}

async function main(name, steps) {
  const { programs, ...options } = BROWSERS[name];
  const places = programs.flatMap((program) => process.env.PATH.split(delimiter).map((folder) => join(folder, program)));
  const executablePath = places.find((place) => fs.existsSync(place));
  if (!executablePath) throw new Error(`this test needs ${programs[0]} on PATH; scripts/test installs it`);
  const defaultViewport = { width: 1440, height: 900 };
  const browser = await puppeteer.launch({ ...options, executablePath, defaultViewport, timeout: PATIENCE_MS, protocolTimeout: PATIENCE_MS });
  try {
    const page = await browser.newPage();
    page.setDefaultTimeout(PATIENCE_MS);
    const [addresses, requests, errors, seen] = [[], [], [], []];
    page.on("request", (request) => addresses.includes(request.url()) || request.url().startsWith("data:") || requests.push(request.url()));
    page.on("pageerror", (error) => errors.push(String(error)));
    page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
    await page.evaluateOnNewDocument(watchCanvas);
    const take = verbsOf(page, addresses);
    for (const step of steps) {
      seen.push(await take(step).catch((error) => Promise.reject(new Error(`at ${JSON.stringify(step)}: ${error}; the page's errors: ${errors}`))));
    }
    console.log(JSON.stringify({ seen, requests, errors }));
  } finally {
    await browser.close();
  }
}

main(process.argv[2], JSON.parse(process.argv[3]));
