// Serves `../dist` and opens it in headless Chromium, whose WebGPU runs on SwiftShader.

import { execFileSync } from "node:child_process";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { extname } from "node:path";

// Unlike `import`, this finds a package through NODE_PATH.
const { chromium } = createRequire(import.meta.url)("playwright-core");

const TYPES = { ".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".wasm": "application/wasm" };

/**
 * Opens the page for one test. `inWorker` is code that runs in the worker before its own, and `files` are further files to serve.
 * `requests` gets the address of everything that the browser asks for.
 */
export async function open(test, { hasWebGpu = true, inWorker = "", files = {}, viewport } = {}) {
  const server = createServer(async ({ url }, response) => {
    const name = url.endsWith("/") ? "index.html" : url.split("/").pop();
    const content = files[name] ?? (await readFile(new URL(`../dist/${name}`, import.meta.url)).catch(() => null));
    response.writeHead(content ? 200 : 404, { "Content-Type": TYPES[extname(name)] ?? "text/plain" });
    response.end(name === "worker.js" ? inWorker + content : content);
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  const browser = await chromium.launch({
    executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
    args: hasWebGpu ? ["--enable-unsafe-webgpu"] : [],
  });
  test.after(() => browser.close().then(() => server.close()));

  const [page, requests] = [await browser.newPage({ viewport }), []];
  page.setDefaultTimeout(process.env.LOCKSTRIDE_DEEP ? 3600_000 : 600_000);
  page.context().on("request", (request) => requests.push(request.url()));
  page.on("console", (message) => test.diagnostic(message.text().slice(0, 1000)));
  // A static host may put the page in any folder.
  const home = `http://127.0.0.1:${server.address().port}/some/folder/`;
  await page.goto(home);
  return { page, home, requests };
}
