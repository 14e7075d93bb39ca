// Approval cards. An answer must only ever reach the card that the person has read, so:
// keys act on the card that has the focus; no card that comes later is given the focus; a card that has ended
// keeps its place for a while; one that has just appeared, changed or been picked takes no approval, and one that has
// just moved takes no click; and a reason that is being typed never turns into keys.

import { all, onKey, one, reach, step } from "./page.js";

const SETTLE = 800;
const LINGER = 6000;
const TYPING_PAUSE = 2000;
const GONE = "No longer waiting: it was answered elsewhere, cancelled or expired.";
const holder = one("#cards");
const known = new Map(); // by id, so that a page fetched just before an answer cannot bring its card back
const cards = () => all(".card", holder);
const elapsed = (card) => (Date.now() - known.get(card.id).since) / 1000;
const isTypedIn = (card) => document.activeElement === one("[name=reason]", card);

function adopt(card) {
  known.set(card.id, { since: Date.now(), timers: {} });
  pause(card, "settling");
}

/** Gives a card the class `settling` or `moved` for a moment. */
function pause(card, why, wait = SETTLE) {
  const { timers } = known.get(card.id);
  card.classList.add(why);
  showButtons(card);
  clearTimeout(timers[why]);
  timers[why] = setTimeout(() => {
    card.classList.remove(why);
    showButtons(card);
  }, wait);
}

/** A button that was really disabled would lose the focus, and swallow the next key. */
function showButtons(card) {
  for (const button of all("button", card)) button.ariaDisabled = card.matches(".settling, .moved, .sending, .ended");
}

function say(card, words, tone = "plain") {
  Object.assign(one(".ending", card), { textContent: words, className: `ending ${tone}` });
}

function end(card, words, tone = "plain") {
  say(card, words, tone);
  if (card.matches(".ended")) return;
  card.classList.add("ended");
  showButtons(card);
  leaveReasonSoon(card);
  setTimeout(remove, LINGER, card);
}

/** Gives the keyboard back once the person has stopped typing a reason that can no longer be sent. */
function leaveReasonSoon(card) {
  const { timers } = known.get(card.id);
  clearTimeout(timers.typing);
  timers.typing = setTimeout(() => isTypedIn(card) && card.focus({ preventScroll: true }), TYPING_PAUSE);
}

function remove(card) {
  if (isTypedIn(card)) {
    leaveReasonSoon(card);
    setTimeout(remove, LINGER, card);
    return;
  }
  const below = cards().slice(cards().indexOf(card) + 1);
  const scrolled = scrollY;
  card.remove();
  for (const moved of scrollY === scrolled ? below : cards()) pause(moved, "moved");
}

export function mergeCards(fresh) {
  if (!holder) return;
  const waiting = all(".card", fresh);
  for (const card of cards()) {
    if (!card.matches(".ended, .sending") && !waiting.some(({ id }) => id === card.id)) {
      const failure = one(".ending.bad", card)?.textContent;
      end(card, failure ?? GONE, failure ? "bad" : "plain");
    }
  }
  for (const card of waiting.filter(({ id }) => known.has(id))) updateWarnings(card);
  for (const card of waiting.filter(({ id }) => !known.has(id))) {
    holder.append(card);
    adopt(card);
  }
}

/** Whether a card is shown as waiting whose hold is not among these. */
export function hasStaleCard(holds) {
  const waiting = new Set(holds.map(({ id }) => `hold-${id}`));
  return Boolean(holder) && cards().some((card) => !card.matches(".ended, .sending") && !waiting.has(card.id));
}

/** An identical call can be held, or sent, while its card is on the screen. */
function updateWarnings(fresh) {
  const card = cards().find(({ id }) => id === fresh.id);
  const warnings = one(".identical", fresh);
  if (!card || card.matches(".ended") || one(".identical", card).dataset.state === warnings.dataset.state) return;
  for (const age of all("[data-age]", warnings)) age.dataset.age -= elapsed(card);
  one(".identical", card).replaceWith(warnings);
  pause(card, "settling");
  for (const moved of cards().slice(cards().indexOf(card) + 1)) pause(moved, "moved");
}

export function tickCards() {
  const span = (seconds) => (seconds < 120 ? `${Math.round(seconds)} s` : `${Math.round(seconds / 60)} min`);
  for (const card of holder ? all(".card:not(.ended)", holder) : []) {
    const left = Math.max(card.dataset.left - elapsed(card), 0);
    one(".left", card).textContent = `${span(left)} left`;
    one("progress", card).value = left;
    card.classList.toggle("urgent", left < 10);
    for (const age of all("[data-age]", card)) age.textContent = span(Number(age.dataset.age) + elapsed(card));
  }
}

/** Stops an answer that may have been meant for something else, and says so. A key arrives here as a click too. */
function guard(event) {
  const button = event.target.closest(".card button");
  if (!button) return;
  const card = button.closest(".card");
  const isByPointer = event.detail > 0;
  if (card.matches(".ended, .sending")) {
    event.preventDefault();
    card.focus({ preventScroll: true });
  } else if (isByPointer ? card.matches(".settling, .moved") : card.matches(".settling") && !button.matches(".deny")) {
    event.preventDefault();
    say(card, "Not answered: this card had only just appeared, moved or been picked. Read it, and answer again.", "warn");
  }
}

async function answer(event) {
  event.preventDefault();
  const form = event.target;
  const card = form.closest(".card");
  const body = new URLSearchParams(new FormData(form, event.submitter));
  card.focus({ preventScroll: true });
  card.classList.add("sending");
  showButtons(card);
  say(card, "Waiting for the proxy to take the answer…");
  try {
    const response = await reach(form.action, { method: "POST", body, headers: { accept: "application/json" } });
    const { answer, note } = await response.json();
    const [word, tone] = answer === "approve" ? ["Approved", "good"] : ["Denied", "bad"];
    end(card, note ? `${word}. ${note}` : word, tone);
  } catch (error) {
    say(card, error.message, "bad");
  } finally {
    card.classList.remove("sending");
    showButtons(card);
  }
}

if (holder) {
  cards().forEach(adopt);
  holder.addEventListener("click", guard);
  holder.addEventListener("submit", answer);
  onKey(["j", "k"], (event) => {
    const current = document.activeElement.closest(".card");
    const card = step(cards().filter((card) => card === current || !card.matches(".ended")), current, event);
    if (!card) return;
    card.focus({ preventScroll: true });
    card.scrollIntoView({ block: card.offsetHeight > innerHeight - 60 ? "start" : "nearest" });
    if (!card.matches(".settling")) pause(card, "settling", SETTLE / 2);
  });
  onKey(["a", "d"], (event) => {
    const card = document.activeElement.closest(".card");
    if (!card || event.repeat) return;
    event.preventDefault();
    if (event.key === "a") {
      one(".approve", card).click();
      return;
    }
    one("[name=reason]", card).focus({ preventScroll: true });
    if (card.matches(".ended")) leaveReasonSoon(card);
  });
  holder.addEventListener("keydown", (event) => {
    const card = event.target.closest(".card");
    if (event.key === "Escape") card?.focus({ preventScroll: true });
    else if (card?.matches(".ended") && isTypedIn(card)) leaveReasonSoon(card);
    // Any other letter means that someone is typing words, and the next "a" is no answer.
    else if (event.target === card && /^[^jkad]$/u.test(event.key) && !event.ctrlKey && !event.metaKey) card.blur();
  });
}
