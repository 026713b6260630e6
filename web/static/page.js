// Passes the visitor's requests to the worker, and shows the events that come back.

/** @import { Event, EventOf, Request } from "./events.js" */
import { bars, drawPattern } from "./charts.js";
import { byId, notify, typed } from "./dom.js";
import { Matrix } from "./matrix.js";

const ARITHMETIC = {
  native: "is exact as it is",
  guarded: "is exact for ordinary values, so integer code takes over for the rest",
  integer: "is absent or inexact, so integer code does it",
};

const worker = new Worker("worker.js", { type: "module" });
const button = byId("run");
const sizes = typed("sizes", HTMLSelectElement);
const picker = typed("file", HTMLInputElement);

/** @type {Matrix | undefined} */
let matrix;
/** The names of the files that the worker has yet to finish, oldest first. @type {string[]} */
const files = [];
let hasCrashed = false;
let gpuName = "GPU";

/** @param {Request} request */
const ask = (request) => worker.postMessage(request);

/** The button stays focusable while it is busy, so that a keyboard keeps its place. @param {boolean} isBusy */
const setBusy = (isBusy) => button.setAttribute("aria-disabled", `${isBusy}`);

/** The browser and the system, for the report. */
function browser() {
  /** @param {string[]} names */
  const first = (names) => names.map((name) => navigator.userAgent.match(`${name}(/\\d+)?`)?.[0]).find(Boolean) ?? "unknown";
  return `${first(["Firefox", "Edg", "Chrome", "Safari"])} on ${first(["Android", "iPhone", "iPad", "Windows", "Mac", "CrOS", "Linux"])}`;
}

/** @param {EventOf<"device">} event */
function describe({ backend, about }) {
  const place = byId(`about-${backend}`);
  if (typeof about === "string") {
    place.textContent = `None, because ${about}. The checks run on the CPU alone.`;
  } else if (backend === "cpu") {
    place.textContent = `One thread of WebAssembly, with ${about.driver.split(", ").pop()} instructions.`;
  } else {
    gpuName = about.isSoftware ? "software GPU driver" : "GPU";
    const kind = about.isSoftware ? ", a software driver that runs on the CPU" : "";
    place.textContent = `${about.name}${kind}. The self-test found that f32 ${ARITHMETIC[about.f32]}, and that f64 ${ARITHMETIC[about.f64]}.`;
  }
}

/** @param {string} message */
function crash(message) {
  if (hasCrashed) return;
  hasCrashed = true;
  setBusy(true);
  const text = `The page has stopped, and must be reloaded: ${message}`;
  notify("verdict", "failed", text);
  if (files.length > 0) notify("file-status", "failed", text);
}

/** @param {Event} event */
function show(event) {
  switch (event.type) {
    case "device":
      return describe(event);
    case "suites":
      matrix = new Matrix(event);
      return;
    case "case":
      return matrix?.add(event);
    case "report":
      byId("benchmarks").hidden = false;
      return matrix && notify("verdict", ...matrix.finish(event.text, gpuName));
    case "bench":
      byId("chart").append(bars(event.name, event.timings, false));
      if (byId("chart").lastElementChild?.querySelector(".failed") && !byId("verdict").matches(".failed")) {
        notify("verdict", "failed", `The cases passed, but the benchmark ${event.name} FAILED. Its chart tells how.`);
      }
      return;
    case "pattern":
      notify("file-status", "", `${files[0]} is ${event.shape.join(" × ")}, with ${event.entries} ${event.entries === 1 ? "entry" : "entries"}.`);
      return drawPattern(typed("pattern", HTMLCanvasElement), event);
    case "product":
      return byId("product").replaceChildren(bars(`Its product with ${event.columns} random columns, in f32`, event.timings, true));
    case "done":
      if (event.request === "run") setBusy(false);
      if (event.error) notify(event.request === "run" ? "verdict" : "file-status", "failed", event.error);
      if (event.request === "inspect") files.shift();
      return;
    case "reading":
      return clearFile(`Reading ${files[0]}…`);
    case "fatal":
      return crash(event.message);
  }
}

/** @param {string} status */
function clearFile(status) {
  notify("file-status", "", status);
  byId("pattern").hidden = true;
  byId("product").replaceChildren();
}

/** @param {File | undefined} file */
function inspect(file) {
  if (!file || hasCrashed) return;
  files.push(file.name);
  clearFile(`${file.name} is waiting for its turn…`);
  ask({ type: "inspect", file });
}

worker.onmessage = ({ data }) => show(JSON.parse(data));
worker.onerror = (event) => crash(event.message ?? "its worker could not be loaded");

byId("choices").onsubmit = (event) => {
  event.preventDefault();
  if (button.ariaDisabled === "true") return;
  setBusy(true);
  notify("verdict", "", "Running…");
  byId("benchmarks").hidden = true;
  byId("chart").replaceChildren();
  const isQuick = typed("corpus", HTMLSelectElement).value === "quick";
  ask({ type: "run", isQuick, isSmall: sizes.value === "small", browser: browser() });
};

picker.onchange = () => {
  inspect(picker.files?.[0]);
  // The same file can then be chosen again.
  picker.value = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  inspect(event.dataTransfer?.files[0]);
};
