// Posts to each URL with the default agent, twice with one of its own that keeps connections, and with `fetch`.
async function main() {
  require("node:assert").equal(process.title, "kept", "the user's own NODE_OPTIONS still apply");
  for (const url of process.argv.slice(2)) {
    const client = require(url.split(":")[0]);
    const own = new client.Agent({ keepAlive: true });
    for (const [path, agent] of [["default", undefined], ["own", own], ["again", own]]) {
      await new Promise((resolve, reject) => {
        const request = client.request(`${url}/${path}`, { method: "POST", agent });
        request.on("response", (response) => response.on("end", resolve).resume());
        request.on("error", reject).end("a");
      });
    }
    await (await fetch(`${url}/fetch`, { method: "POST", body: "a" })).text();
  }
}

main();
