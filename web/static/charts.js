// The bars that compare timings, and the picture of a matrix's pattern.

/** @import { EventOf, Timing } from "./events.js" */
import { LABELS, make } from "./dom.js";

/** @param {number} seconds */
function duration(seconds) {
  if (seconds >= 1) return `${seconds.toPrecision(3)} s`;
  return seconds >= 1e-3 ? `${(seconds * 1e3).toPrecision(3)} ms` : `${(seconds * 1e6).toPrecision(3)} µs`;
}

/**
 * A bar for each device, and whether their results have one digest.
 * @param {string} name
 * @param {Timing[] | string} timings
 * @param {boolean} showsDigest
 */
export function bars(name, timings, showsDigest) {
  const chart = make("div", { className: "timing" }, make("h3", {}, name));
  if (typeof timings === "string") {
    chart.append(make("p", { className: "notice failed" }, timings));
    return chart;
  }
  const longest = Math.max(...timings.map((timing) => timing.seconds));
  for (const { backend, seconds } of timings) {
    const bar = make("span", { className: `bar ${backend}` });
    bar.style.width = `${(100 * seconds) / longest}%`;
    chart.append(make("span", {}, LABELS[backend]), bar, make("span", {}, duration(seconds)));
  }
  const digests = [...new Set(timings.map((timing) => timing.digest))];
  if (digests.length > 1) {
    chart.append(make("p", { className: "notice failed" }, `The results DIFFER. Their digests are ${digests.join(" and ")}.`));
  } else if (showsDigest) {
    chart.append(make("p", {}, timings.length > 1 ? "Both results have the digest " : "Its digest is ", make("code", {}, ...digests)));
  }
  return chart;
}

/**
 * Draws a pixel for each cell of a grid over the matrix. It is darker the more entries the cell has.
 * @param {HTMLCanvasElement} canvas
 * @param {EventOf<"pattern">} pattern
 */
export function drawPattern(canvas, { shape: [rows, columns], grid: [height, width], counts }) {
  const image = new ImageData(width, height);
  const most = counts.reduce((a, b) => Math.max(a, b), 1);
  counts.forEach((count, at) => image.data.set([16, 60, 120, count && 110 + (145 * Math.log1p(count)) / Math.log1p(most)], 4 * at));
  Object.assign(canvas, { width, height, hidden: false });
  // A very tall or wide matrix is stretched, so that it stays visible.
  canvas.style.aspectRatio = `${Math.min(4, Math.max(0.75, columns / rows || 1))}`;
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}
