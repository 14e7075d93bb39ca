// Loaded into an agent's Node.js processes, to lead through the proxy what NODE_USE_ENV_PROXY does not: an `http.Agent`
// of a library's own, and before version 22.21 the default agents and `fetch` as well.
"use strict";

const http = require("node:http");
const https = require("node:https");
const tls = require("node:tls");

const DISPATCHER = Symbol.for("undici.globalDispatcher.1");
const proxy = process.env.HTTPS_PROXY ?? "";
const isBuiltIn = process.allowedNodeEnvironmentFlags.has("--use-env-proxy");

function openTunnel(host, port, done) {
  const authority = `${host.includes(":") ? `[${host}]` : host}:${port}`;
  const request = http.request(proxy, { method: "CONNECT", path: authority, headers: { host: authority }, agent: false });
  request.once("error", done);
  request.once("connect", (response, socket) => {
    if (response.statusCode === 200) {
      done(null, socket);
    } else {
      socket.destroy();
      done(new Error(`calltape answered ${response.statusCode} for ${authority}.`));
    }
  });
  request.end();
}

// `finish` makes the agent's socket from a tunnel. It is given the agent's own method, bound, and its options.
function tunnelConnections(Agent, finish) {
  const connectDirectly = Agent.prototype.createConnection;
  Agent.prototype.createConnection = function (options, done, ...rest) {
    const isForOrigin = options?.host && options.port && !options.socketPath && !options.socket;
    const knowsProxy = (isBuiltIn && this.options?.proxyEnv) || `http://${options?.host}:${options?.port}` === proxy;
    if (!isForOrigin || knowsProxy || typeof done !== "function") {
      return connectDirectly.call(this, options, done, ...rest);
    }
    openTunnel(options.host, options.port, (error, socket) => {
      done(error, socket && finish(socket, connectDirectly.bind(this), options));
    });
    return undefined;
  };
}

function connectForFetch({ hostname, protocol, port, servername }, done) {
  const host = hostname.replace(/^\[|\]$/g, "");
  const isSecure = protocol === "https:";
  openTunnel(host, port || (isSecure ? 443 : 80), (error, socket) => {
    if (error || !isSecure) {
      done(error, socket);
      return;
    }
    const secure = tls.connect({ socket, host, servername: servername || undefined });
    secure.once("error", done);
    secure.once("secureConnect", () => done(null, secure.off("error", done)));
  });
}

if (proxy.startsWith("http://127.0.0.1:")) {
  tunnelConnections(http.Agent, (socket) => socket);
  tunnelConnections(https.Agent, (socket, connect, options) => connect({ ...options, socket }));
  if (!isBuiltIn && globalThis.Response) {
    new Response(); // loads Node's HTTP client, whose classes no module exports
    const Agent = globalThis[DISPATCHER]?.constructor;
    if (/^_?Agent$/.test(Agent?.name)) {
      globalThis[DISPATCHER] = new Agent({ connect: connectForFetch });
    }
  }
}
