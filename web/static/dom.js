// Helpers that build the page. All text goes in as text, never as markup, since names come from files and drivers.

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function typed(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} named ${id}`);
  return found;
}

/** @param {string} id */
export const byId = (id) => typed(id, HTMLElement);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * @param {string} id
 * @param {"passed" | "failed" | "skipped" | ""} status
 * @param {string} text
 */
export function notify(id, status, text) {
  Object.assign(byId(id), { className: `notice ${status}`, textContent: text });
}

/** @param {string} json */
export const fileUrl = (json) => URL.createObjectURL(new Blob([json], { type: "application/json" }));

export const LABELS = { cpu: "CPU", wgpu: "GPU" };
