// Keeps the page live: asks the tape for its pulse each second, and fetches the page again when that has changed.

import { hasStaleCard, mergeCards, tickCards } from "./cards.js";
import { keepOpenRow, reopenRow } from "./lists.js";
import { announce } from "./notify.js";
import { complain, load, one, reach } from "./page.js";
import { isAnotherPage, isLive, pinList, replaceRegions } from "./regions.js";

const button = one("#live");
let shown = null;
let generation;
let paused = false;
let busy = false;
let lost = false;
let pressed = false;

async function refresh() {
  const address = new URL(location);
  const before = one("[data-before]")?.dataset.before;
  address.pathname = document.body.dataset.address ?? address.pathname; // the first page stays on its task
  for (const name of ["call", "message"]) address.searchParams.delete(name); // the open row may be large
  if (before) address.searchParams.set("before", before);
  const fresh = await load(address);
  mergeCards(fresh);
  if (paused || pressed) return false;
  if (isAnotherPage(fresh)) {
    location.reload();
    return true;
  }
  if (pinList(fresh)) return refresh();
  replaceRegions(fresh);
  keepOpenRow();
  return true;
}

async function beat() {
  tickCards();
  if (busy) return;
  busy = true;
  try {
    const pulse = await (await reach("/pulse")).json();
    announce(pulse.holds);
    if (generation !== undefined && pulse.generation !== generation) await reopenRow();
    generation = pulse.generation;
    const wanted = one("#cards") || (isLive && !paused && !document.hidden);
    const isOutdated = pulse.stamp !== shown || one("[data-behind]") || hasStaleCard(pulse.holds);
    if (isOutdated && wanted && (await refresh())) shown = pulse.stamp;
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
  Object.assign(button, { textContent: word, className: `status ${tone}`, hidden: !isLive && !lost });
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
