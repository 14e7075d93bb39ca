// Replaces the live parts of a page, and keeps what the person is reading where it was.

import { all, one } from "./page.js";

const served = new Map(all("[data-live]").map((region) => [region.dataset.live, region.innerHTML]));
const key = (link) => link.dataset.detail ?? link.getAttribute("href");
const find = (root, wanted) => all("a", root).find((link) => key(link) === wanted);
const counterpart = (region, page) => one(`[data-live="${region.dataset.live}"]`, page);
const scrollerOf = (region) => (getComputedStyle(region).overflowY === "auto" ? region : document.scrollingElement);

export const isLive = served.size > 0;

/** Whether the same address now gives another kind of page, as the first one does once there is a task. */
export const isAnotherPage = (page) => all("[data-live]").some((region) => !counterpart(region, page));

/** The row that is open or, in a list that was scrolled away from its newest rows, the first one in view. */
function rowBeingRead(region) {
  const scroller = scrollerOf(region);
  const view = scroller === region ? region.getBoundingClientRect() : { top: 0, bottom: innerHeight };
  const inView = all("a.row", region).filter((row) => {
    const { top, bottom } = row.getBoundingClientRect();
    return bottom > view.top && top < view.bottom;
  });
  const open = one(".row[aria-current]", region);
  if (open) return inView.includes(open) ? open : (inView[0] ?? open);
  const isAtEnd = scroller.scrollTop + scroller.clientHeight >= scroller.scrollHeight - 4;
  return (region.dataset.grows === "down" ? isAtEnd : scroller.scrollTop === 0) ? undefined : inView[0];
}

/** A list has only the latest rows. If this page would push out one that is being read, it stays on those it has. */
export function pinList(page) {
  const list = one("[data-pin]");
  if (!list?.dataset.pin || list.dataset.before) return false;
  const wanted = [rowBeingRead(list), one(".row[aria-current]", list)].filter(Boolean);
  if (wanted.every((row) => find(counterpart(list, page), key(row)))) return false;
  list.dataset.before = list.dataset.pin;
  return true;
}

export function replaceRegions(page) {
  for (const region of all("[data-live]")) {
    const next = counterpart(region, page);
    if (next.innerHTML !== served.get(region.dataset.live)) replace(region, next);
  }
}

function replace(region, next) {
  const focused = region.contains(document.activeElement) && key(document.activeElement);
  const unfolded = new Map(all("details[data-key]", region).map((fold) => [fold.dataset.key, fold.open]));
  const scroller = scrollerOf(region);
  const scrolled = scroller.scrollTop;
  const anchor = rowBeingRead(region);
  const height = anchor?.getBoundingClientRect().top;
  const follows = region.dataset.grows === "down" && scroller === region && !anchor && one("a.row", region);

  served.set(region.dataset.live, next.innerHTML);
  if ("pin" in next.dataset) region.dataset.pin = next.dataset.pin;
  region.replaceChildren(...next.childNodes);

  for (const fold of all("details[data-key]", region)) fold.open = unfolded.get(fold.dataset.key) ?? fold.open;
  scroller.scrollTop = follows ? scroller.scrollHeight : scrolled;
  const kept = anchor && find(region, key(anchor));
  if (kept) scroller.scrollTop += kept.getBoundingClientRect().top - height;
  if (focused) find(region, focused)?.focus({ preventScroll: true });
}
