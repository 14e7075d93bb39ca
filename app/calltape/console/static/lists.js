// Opens a row beside its list, draws more of a large value, and moves through a list by keyboard.

import { all, complain, load, onKey, one, step } from "./page.js";

let open = one("#detail")?.dataset.detail;
let state = one(".row[aria-current]")?.dataset.state;
const hint = one("#detail .hint");

/** `row` is a row of the list, or another link to one. */
async function show(row) {
  const wanted = (open = row.dataset.detail ?? row.dataset.opens);
  markOpenRow();
  state = one(".row[aria-current]")?.dataset.state;
  if (row.dataset.opens) one(".row[aria-current]")?.focus();
  history.replaceState(null, "", row.href);
  const detail = one("#detail", await load(wanted));
  if (open === wanted) one("#detail").replaceWith(detail);
}

function close() {
  const address = new URL(location);
  for (const name of ["call", "message", "session"]) address.searchParams.delete(name);
  history.replaceState(null, "", address);
  open = undefined;
  delete one("#detail").dataset.detail;
  one("#detail").replaceChildren(hint ?? "");
  markOpenRow();
}

function markOpenRow() {
  for (const row of all(".row[data-detail]")) row.ariaCurrent = row.dataset.detail === open ? "true" : null;
}

/** After the list was replaced. A call that has moved on, as from held to ok, is read again. */
export function keepOpenRow() {
  markOpenRow();
  const row = one(".row[aria-current]");
  if (row && row.dataset.state !== state) show(row).catch(complain);
}

/** After a scrub or a prune, what is open may show what the tape no longer has. */
export async function reopenRow() {
  const wanted = open;
  if (!wanted) return;
  const page = await load(wanted).catch(() => undefined);
  if (open !== wanted) return;
  if (page) one("#detail").replaceWith(one("#detail", page));
  else close();
}

async function drawRest(link) {
  const rest = one("#rest", await load(link.href));
  (link.parentElement.matches(".string, #rest") ? link : link.parentElement).replaceWith(...rest.childNodes);
}

addEventListener("click", (event) => {
  for (const menu of all(".menu[open]")) menu.open = menu.firstElementChild.contains(event.target);
  const link = event.target.closest("a.row[data-detail], a[data-opens], a.more, .split a.close");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.matches(".close")) close();
  else (link.matches(".more") ? drawRest : show)(link).catch(complain);
});

addEventListener("change", (event) => {
  if (event.target.matches(".filters select")) event.target.form.requestSubmit();
});

// Going back brings a page as it was left, with the filters that led away from it.
addEventListener("pageshow", (event) => {
  if (event.persisted) for (const form of all("form.filters")) form.reset();
});

onKey(["j", "k"], (event) => {
  const rows = all("a.row");
  const row = step(rows, rows.includes(document.activeElement) ? document.activeElement : one(".row[aria-current]"), event);
  row?.focus();
  if (row?.dataset.detail) show(row).catch(complain);
});

onKey(["/"], (event) => {
  const field = one("input[aria-keyshortcuts='/']");
  if (field) event.preventDefault();
  field?.select();
});

onKey(["Escape"], () => one(".split") && close());

one(".row[aria-current]")?.scrollIntoView({ block: "center" });
