// The conformance matrix, its progress bar and its findings.

/** @import { Backend, EventOf } from "./events.js" */
import { LABELS, byId, fileUrl, make, typed } from "./dom.js";

/** The most failures that are shown, and the most skips. A lost device fails every later case. */
const MOST_FINDINGS = 20;

/** @typedef {{ element: HTMLElement, cases: number, passed: number, failed: number, skipped: number }} Cell */

export class Matrix {
  /** @type {Map<string, Record<Backend, Cell>>} */
  #rows = new Map();
  #progress = typed("progress", HTMLProgressElement);

  /** @param {EventOf<"suites">} event */
  constructor({ suites }) {
    const rows = suites.map(({ name, cases }) => {
      const cell = () => ({ element: make("td", {}), cases, passed: 0, failed: 0, skipped: 0 });
      const cells = { cpu: cell(), wgpu: cell() };
      this.#rows.set(name, cells);
      return make("tr", {}, make("th", { scope: "row" }, name), make("td", {}, `${cases}`), cells.cpu.element, cells.wgpu.element);
    });
    byId("matrix").replaceChildren(...rows);
    for (const link of byId("checks").querySelectorAll("a")) URL.revokeObjectURL(link.href);
    byId("findings").replaceChildren();
    Object.assign(this.#progress, { value: 0, max: 2 * suites.reduce((sum, suite) => sum + suite.cases, 0) });
    byId("saving").hidden = true;
    byId("checks").hidden = false;
  }

  /** @param {EventOf<"case">} event */
  add({ suite, backend, name, finding }) {
    const cell = this.#rows.get(suite)?.[backend];
    if (!cell) return;
    cell[finding ? (finding.skipped ? "skipped" : "failed") : "passed"] += 1;
    show(cell);
    this.#progress.value += 1;
    byId("current").textContent = `${LABELS[backend]}: ${name}`;

    const status = finding?.skipped ? "skipped" : "failed";
    if (finding && byId("findings").querySelectorAll(`.${status}`).length < MOST_FINDINGS) {
      const download = `${name.replaceAll(/\W+/g, "-")}.json`;
      const link = make("a", { href: fileUrl(finding.file), download }, `Download ${download}`);
      const heading = make("h3", {}, `${name} ${finding.skipped ? "was skipped" : "failed"} on the ${LABELS[backend]}`);
      byId("findings").append(make("div", { className: `notice ${status}` }, heading, make("pre", {}, finding.message), link));
    }
  }

  /**
   * Offers the report, and gives the verdict.
   * @param {string} report
   * @param {string} gpu What to call the second device.
   * @returns {["passed" | "failed" | "skipped", string]}
   */
  finish(report, gpu) {
    typed("report", HTMLAnchorElement).href = fileUrl(report);
    byId("saving").hidden = false;
    byId("current").textContent = "";
    this.#progress.value = this.#progress.max;
    const rows = [...this.#rows.values()];
    /** @type {(backend: Backend, field: "passed" | "failed" | "skipped") => number} */
    const total = (backend, field) => rows.reduce((sum, row) => sum + row[backend][field], 0);
    const [failed, skipped] = [total("cpu", "failed") + total("wgpu", "failed"), total("cpu", "skipped") + total("wgpu", "skipped")];
    const hasGpu = total("wgpu", "passed") + total("wgpu", "failed") + total("wgpu", "skipped") > 0;
    if (!hasGpu) rows.forEach((row) => Object.assign(row.wgpu.element, { className: "skipped", textContent: "absent" }));

    if (failed > 0) return ["failed", `The bits DIFFER in ${failed} of the checks. The first differences are listed below.`];
    const gaps = skipped > 0 ? ` ${skipped} checks were skipped.` : "";
    if (!hasGpu) return ["skipped", `Your CPU has the reference's bits in ${total("cpu", "passed")} cases. No GPU was checked.${gaps}`];
    return [gaps ? "skipped" : "passed", `Your ${gpu} and your CPU have the reference's bits in ${total("wgpu", "passed")} cases.${gaps}`];
  }
}

/** @param {Cell} cell */
function show({ element, cases, passed, failed, skipped }) {
  if (failed > 0) {
    Object.assign(element, { className: "failed", textContent: `${failed} FAILED` });
  } else if (passed + skipped < cases) {
    element.textContent = `${passed + skipped} of ${cases}`;
  } else {
    Object.assign(element, skipped ? { className: "skipped", textContent: `${skipped} skipped` } : { className: "passed", textContent: "ok" });
  }
}
