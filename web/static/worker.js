// Runs the library away from the page's own thread, so that the page stays responsive. It takes one request at a time.

/** @import { Event, Request } from "./events.js" */
import load, { bench, conform, describe, inspect } from "./lockstride_web.js";

/** The largest file that is read. WebAssembly has 4 GiB for it and for all that is made of it. */
const LARGEST_FILE = 2 ** 30;

/** @param {Event} event */
const tell = (event) => postMessage(JSON.stringify(event));

/** @param {unknown} error */
const reason = (error) => (error instanceof Error ? error.message : String(error));

/** @param {Request} request */
async function serve(request) {
  if (request.type === "run") {
    tell({ type: "report", text: await conform(request.isQuick, request.browser) });
    return bench(request.isSmall);
  }
  tell({ type: "reading" });
  if (request.file.size > LARGEST_FILE) throw new Error(`${request.file.name} has more than 1 GiB, which is too much for this page`);
  return inspect(request.file.name, new Uint8Array(await request.file.arrayBuffer()));
}

// A request need not wait for the GPU to open.
let queue = load().then(() => {
  describe();
});
queue.catch((error) => tell({ type: "fatal", message: `WebAssembly with SIMD could not be loaded: ${reason(error)}` }));

onmessage = (/** @type {MessageEvent<Request>} */ { data: request }) => {
  queue = queue.then(async () => {
    const error = await serve(request).then(() => null, reason);
    tell({ type: "done", request: request.type, error });
  });
};
