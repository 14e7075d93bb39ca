// A hidden tab's own timers slow to one a minute, which is longer than a hold waits. A worker's do not.
setInterval(() => postMessage(null), 1000);
