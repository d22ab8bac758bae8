const assert = require("node:assert/strict");
const net = require("node:net");

const AMBIENT = /^(AWS_|GOOGLE_|GCLOUD_|CLOUDSDK_|GCE_|AZURE_|HCLOUD_|ARM_|IDENTITY_|MSI_)|^(https?|all|no)_proxy$/i;
const NO_DISCOVERY = {
  AWS_EC2_METADATA_DISABLED: "true",
  AWS_CONFIG_FILE: "/dev/null",
  AWS_SHARED_CREDENTIALS_FILE: "/dev/null",
  METADATA_SERVER_DETECTION: "none",
};

/** What to lay over the environment so that a cloud SDK finds no credentials, proxy or metadata service by itself. */
function cloudlessEnvironment() {
  const ambient = Object.keys(process.env).filter((key) => AMBIENT.test(key));
  return { ...Object.fromEntries(ambient.map((key) => [key, ""])), ...NO_DISCOVERY };
}

/**
 * Refuses this process's connections, before any name is looked up, unless they go to one of the `allowed()` URLs.
 * `refused` collects the others.
 */
function restrictSockets(allowed) {
  const connect = net.Socket.prototype.connect;
  const refused = [];
  net.Socket.prototype.connect = function (...parameters) {
    const [first, second] = Array.isArray(parameters[0]) ? parameters[0] : parameters;
    const { host, port, path } = typeof first === "object" ? first : { port: first, host: second };
    const target = path || `${typeof host === "string" ? host : "localhost"}:${port}`;
    if (allowed().some((url) => url && new URL(url).host === target)) return connect.apply(this, parameters);
    refused.push(target);
    process.nextTick(() => this.destroy(new Error(`Tests may not connect to ${target}`)));
    return this;
  };
  return { refused, release: () => void (net.Socket.prototype.connect = connect) };
}

/**
 * Call inside a `describe`, after the `before` that starts the fake: `guardSockets(() => [fake.url])`. Each test then
 * runs without the user's cloud settings, and fails if it tried to connect anywhere else.
 */
function guardSockets(allowed) {
  let guard, environment;
  beforeEach(() => {
    environment = { ...process.env };
    for (const key of Object.keys(process.env)) if (AMBIENT.test(key)) delete process.env[key];
    Object.assign(process.env, NO_DISCOVERY);
    guard = restrictSockets(allowed);
  });
  afterEach(() => {
    guard.release();
    for (const key of Object.keys(process.env)) if (!(key in environment)) delete process.env[key];
    Object.assign(process.env, environment);
    assert.deepEqual(guard.refused, [], "the test tried to open other sockets");
  });
}

module.exports = { cloudlessEnvironment, guardSockets, restrictSockets };
