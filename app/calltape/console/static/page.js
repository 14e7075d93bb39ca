// What the other scripts share. The server renders all HTML; scripts only move it from one page to another.

export const one = (selector, root = document) => root.querySelector(selector);
export const all = (selector, root = document) => [...root.querySelectorAll(selector)];

/** Another page of the console. A failure's message is a sentence for the person. */
export async function load(address, options) {
  const response = await reach(address, options);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

export async function reach(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The console does not answer. If it was stopped, run calltape console again.");
  });
  if (response.ok || response.type === "opaqueredirect") return response;
  const text = await response.text();
  throw new Error(one("#failure", new DOMParser().parseFromString(text, "text/html"))?.textContent ?? text);
}

export function complain(error) {
  const notice = one("#trouble");
  notice.textContent = error?.message ?? "";
  notice.hidden = !error;
}

/** Calls back for a plain key that is pressed outside a text field. */
export function onKey(keys, handler) {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select, textarea")) return;
    if (keys.includes(event.key)) handler(event);
  });
}

/** The item after or before `current` for j and k, or the first if there is no current one. */
export function step(items, current, event) {
  const index = items.indexOf(current);
  return index < 0 ? items[0] : items[index + (event.key === "j" ? 1 : -1)];
}
