// Says on every page how many calls wait, and raises a browser notification for each new one.

import { one } from "./page.js";

const title = document.title;
const raised = new Map();
let seen = null;

export function announce(holds) {
  Object.assign(one("#waiting"), { textContent: holds.length, hidden: !holds.length });
  document.title = holds.length ? `(${holds.length}) ${title}` : title;
  const ids = new Set(holds.map(({ id }) => id));
  for (const [id, notification] of raised) {
    if (!ids.has(id) && raised.delete(id)) notification.close();
  }
  const watching = one("#cards") && document.hasFocus();
  if (seen && !watching && window.Notification?.permission === "granted") {
    holds.filter(({ id }) => !seen.has(id)).forEach(raise);
  }
  seen = ids;
}

function raise({ id, tool }) {
  try {
    // Without the arguments: a notification shows on a locked screen, and stays in the system's history.
    const notification = new Notification("A call waits for approval", { body: tool, tag: id });
    notification.onclick = () => {
      focus();
      location.assign(`/approvals#hold-${id}`);
    };
    raised.set(id, notification);
  } catch {
    // Phones allow notifications only from a service worker. The count in the title is still there.
  }
}

const button = one("#notify");
if (button && window.Notification?.permission === "default") {
  button.hidden = false;
  button.addEventListener("click", async () => {
    button.hidden = (await Notification.requestPermission()) !== "default";
  });
}
