// Keeps the page live: asks the tape for its pulse each second, and fetches the page again when that has changed.

import { mergeCards, tickCards } from "./cards.js";
import { keepOpenRow } from "./lists.js";
import { announce } from "./notify.js";
import { all, complain, load, one, reach } from "./page.js";

const button = one("#live");
const served = new Map(all("[data-live]").map((region) => [region.dataset.live, region.innerHTML]));
let shown = null;
let paused = false;
let busy = false;
let lost = false;
let pressed = false;

async function refresh() {
  const address = new URL(location);
  const before = one("[data-before]")?.dataset.before;
  for (const name of ["call", "message"]) address.searchParams.delete(name); // the open row may be large
  if (before) address.searchParams.set("before", before);
  const fresh = await load(address);
  mergeCards(fresh);
  if (paused || pressed) return false;
  for (const region of all("[data-live]")) {
    const next = one(`[data-live="${region.dataset.live}"]`, fresh);
    if (next && next.innerHTML !== served.get(region.dataset.live)) replace(region, next);
  }
  keepOpenRow();
  return true;
}

function replace(region, next) {
  const key = (link) => link.dataset.detail ?? link.getAttribute("href");
  const focused = region.contains(document.activeElement) && key(document.activeElement);
  const top = region.scrollTop;
  const follows = region.dataset.grows === "down" && top + region.clientHeight >= region.scrollHeight - 4;
  // A list that was scrolled stays on the rows that are being read, though new ones come in above them.
  const anchor = top && all("a.row", region).find((row) => row.offsetTop >= top);
  const offset = anchor && anchor.offsetTop - top;
  served.set(region.dataset.live, next.innerHTML);
  region.replaceChildren(...next.childNodes);
  const find = (wanted) => all("a", region).find((link) => key(link) === wanted);
  const kept = anchor && find(key(anchor));
  region.scrollTop = follows ? region.scrollHeight : kept ? kept.offsetTop - offset : top;
  if (focused) find(focused)?.focus({ preventScroll: true });
}

async function beat() {
  tickCards();
  if (busy) return;
  busy = true;
  try {
    const pulse = await (await reach("/pulse")).json();
    announce(pulse.holds);
    const wanted = one("#cards") || (served.size && !paused && !document.hidden);
    if (pulse.stamp !== shown && wanted && (await refresh())) shown = pulse.stamp;
    if (lost) complain(null);
    lost = false;
  } catch (error) {
    lost = true;
    complain(error);
  } finally {
    busy = false;
    showState();
  }
}

function showState() {
  const [word, tone] = lost ? ["Offline", "bad"] : paused ? ["Paused", "plain"] : ["Live", "good"];
  Object.assign(button, { textContent: word, className: `status ${tone}`, hidden: !served.size && !lost });
}

button.addEventListener("click", () => {
  paused = !paused;
  showState();
});
// A link that is replaced between the press and the release never gets its click.
addEventListener("pointerdown", () => (pressed = true));
for (const name of ["pointerup", "pointercancel", "pointermove"]) {
  addEventListener(name, (event) => (pressed &&= event.buttons > 0));
}

const address = new URL(location);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token"); // the cookie has taken its place, and an address gets copied and shared
  history.replaceState(null, "", address);
}
new Worker("/static/tick.js").onmessage = beat;
beat();
