// Drives the built page as a visitor does. LOCKSTRIDE names the native command, which checks what the page lets them download.
// With LOCKSTRIDE_DEEP the frozen corpus runs too. With LOCKSTRIDE_REPORTS, that folder gets the reports and some screenshots.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";

import { open } from "./browser.js";

const { LOCKSTRIDE, LOCKSTRIDE_DEEP, LOCKSTRIDE_REPORTS } = process.env;
const lockstride = (...words) => spawnSync(LOCKSTRIDE, words, { encoding: "utf8" });
const released = (name) => new URL(`../../releases/0.1/files/${name}`, import.meta.url).pathname;

async function download(page, link, keptAs) {
  const [file] = await Promise.all([page.waitForEvent("download"), link.press("Enter")]);
  if (LOCKSTRIDE_REPORTS && keptAs) await file.saveAs(join(LOCKSTRIDE_REPORTS, keptAs));
  return file.path();
}

const photograph = (page, name) => LOCKSTRIDE_REPORTS && page.screenshot({ path: join(LOCKSTRIDE_REPORTS, name), fullPage: true });

async function verdict(page) {
  await page.waitForSelector("#verdict:is(.passed, .failed, .skipped)");
  return `${await page.textContent("#verdict")} ${await page.textContent("#findings")}`;
}

async function choose(page, file) {
  await page.setInputFiles("#file", file);
  await page.waitForSelector("#file-status.failed, #product .timing");
  return page.textContent("#drop");
}

/** Has the worker's device compile other text than it is given. */
const editingShaders = (from, to) => `{
  const create = GPUDevice.prototype.createShaderModule;
  GPUDevice.prototype.createShaderModule = function (shader) {
    return create.call(this, { ...shader, code: shader.code.replace(${JSON.stringify(from)}, ${JSON.stringify(to)}) });
  };
}`;

test("the download is under 3 MB", (t) => {
  const dist = new URL("../dist/", import.meta.url);
  const bytes = readdirSync(dist).reduce((sum, name) => sum + gzipSync(readFileSync(new URL(name, dist))).length, 0);
  t.diagnostic(`${bytes} bytes with gzip`);
  assert.ok(bytes < 3e6);
});

test("one key runs everything, and the command agrees with the report", async (t) => {
  const { page, home, requests } = await open(t);
  const start = Date.now();
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await page.waitForSelector("#matrix td.passed");
  t.diagnostic(`first results after ${Date.now() - start} ms`);
  assert.match(await verdict(page), /^Your software GPU driver and your CPU have the reference's bits in \d{3} cases\. $/);
  t.diagnostic(`verdict after ${Date.now() - start} ms`);
  await page.waitForSelector("#run[aria-disabled=false]");
  t.diagnostic(`benchmarks after ${Date.now() - start} ms`);

  assert.match(await page.textContent("#about-wgpu"), /swiftshader.*software.*f32 is exact for ordinary.*f64 is absent/);
  assert.deepEqual(await page.locator("#chart .failed").allTextContents(), []);
  assert.equal(await page.locator("#chart .bar").count(), 20);
  const report = await download(page, page.locator("#report"), "chromium-quick.json");
  const { status, stdout } = lockstride("conform", "--device", "cpu", "--compare", report);
  assert.match(stdout, /The machines agree on (\d+) of \1 suites/);
  assert.equal(status, 0);

  assert.match(await choose(page, released("csr.npz")), /csr.npz is \d+ × \d+.*Both results have the digest [0-9a-f]{64}/s);
  assert.deepEqual(requests.filter((url) => !url.startsWith(home) && !/^(blob|data):/.test(url)), []);
  await photograph(page, "desktop.png");
});

test("a planted difference is shown with its first element, and as a case", async (t) => {
  // This GPU rounds up where it should round down, which the self-test does not try.
  const { page } = await open(t, { inWorker: editingShaders("whole_f32(x, x >= SIGN, false)", "whole_f32(x, x < SIGN, false)") });
  await page.click("#run");
  await page.waitForSelector("#findings .failed");
  assert.match(await page.textContent("#findings .failed"), /failed on the GPU.*element \[[\d, ]+] is 0x\w+ .*, not 0x\w+/);
  assert.match(await page.textContent("#matrix td.failed"), /\d FAILED/);
  // The case is right where nothing is planted.
  const { status, stdout } = lockstride("conform", "--device", "cpu", await download(page, page.locator("#findings a").first()));
  assert.match(stdout, / 1 passed, 0 failed/);
  assert.equal(status, 0);
  await photograph(page, "planted.png");
});

test("without WebGPU it says why and runs on the CPU, on a phone's screen too", async (t) => {
  const { page } = await open(t, { hasWebGpu: false, viewport: { width: 320, height: 640 } });
  await page.click("#run");
  assert.match(await verdict(page), /^Your CPU has the reference's bits in \d{3} cases\. No GPU was checked/);
  assert.match(await page.textContent("#about-wgpu"), /^None, because this browser has WebGPU but offers no adapter/);
  await page.waitForSelector("#run[aria-disabled=false]");
  assert.equal(await page.locator("#chart .bar").count(), 10);
  assert.match(await choose(page, released("symmetric.mtx")), /Its digest is [0-9a-f]{64}/);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 320);
  await photograph(page, "phone.png");

  const older = await open(t, { inWorker: "delete WorkerNavigator.prototype.gpu;" });
  await older.page.waitForSelector("#about-wgpu:has-text('None, because this browser has no WebGPU')", { timeout: 60_000 });
});

test("a bad file gives its cause, and its name and a driver's stay text", async (t) => {
  const markup = "<img src=x onerror=alert(1)>";
  const inWorker = `Object.defineProperty(GPUAdapterInfo.prototype, "vendor", { get: () => "${markup}" });`;
  const { page } = await open(t, { inWorker });
  const file = (name, text) => ({ name, mimeType: "text/plain", buffer: Buffer.from(text) });
  const banner = "%%MatrixMarket matrix coordinate real general\n";
  const causes = [
    [file(`${markup}.mtx`, `${banner}2 2 1\n3 1 5\n`), `${markup}.mtx: line 3: row "3" is not a whole number from 1 to 2`],
    [file("huge.mtx", `${banner}9 9 4000000000\n${"1 1 1\n".repeat(9)}`), "huge.mtx: "],
    [file("wide.mtx", `${banner}2 2000000000 1\n1 1 1\n`), "limit"],
    [file("cut.npz", readFileSync(released("csr.npz")).subarray(0, 200)), "cut.npz: "],
    [file("empty.mtx", ""), "empty.mtx: "],
    [file("notes.txt", "hello"), "only .mtx"],
  ];
  for (const [bad, cause] of causes) {
    await choose(page, bad);
    assert.ok((await page.textContent("#file-status.failed")).includes(cause), await page.textContent("#file-status"));
  }

  const dropped = await page.evaluateHandle((text) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([text], "corner.mtx"));
    return transfer;
  }, `${banner}2 3 1\n1 3 5\n`);
  await page.dispatchEvent("h1", "drop", { dataTransfer: dropped });
  await page.waitForSelector("#product .timing, #file-status.failed");
  assert.equal(await page.textContent("#file-status"), "corner.mtx is 2 × 3, with 1 entry.");
  const pixels = await page.locator("#pattern").evaluate((canvas) => [...canvas.getContext("2d").getImageData(0, 0, 3, 2).data]);
  assert.deepEqual(pixels.filter((_, at) => at % 4 === 3), [0, 0, 255, 0, 0, 0]);
  assert.ok((await page.textContent("#about-wgpu")).startsWith(markup));
  assert.equal(await page.locator("img").count(), 0);
});

for (const name of ["async_forms", "training", "limits"]) {
  test(`the library passes test_${name}`, async (t) => {
    const worker = `import load, * as library from "./lockstride_web.js";
      onerror = (why) => postMessage(why);
      load().then(() => library.test_${name}()).then(() => postMessage("passed"), (why) => postMessage(String(why)));`;
    const { page } = await open(t, { files: { "index.html": "<link rel=icon href=data:,>", "test.js": worker } });
    const run = () => new Promise((resolve) => (new Worker("test.js", { type: "module" }).onmessage = ({ data }) => resolve(data)));
    assert.equal(await page.evaluate(run), "passed");
  });
}

test("the frozen corpus has the native digests", { skip: !LOCKSTRIDE_DEEP && "only a deep run has it" }, async (t) => {
  const { page } = await open(t);
  await page.selectOption("#corpus", "frozen");
  await page.click("#run");
  assert.equal(await verdict(page), "Your software GPU driver and your CPU have the reference's bits in 2600 cases. ");
  const report = await download(page, page.locator("#report"), "chromium.json");
  assert.match(lockstride("conform", "--device", "cpu", "--suite", "release-0.1", "--compare", report).stdout, /agree on 1 of 1 suites/);
});
