// What Azure's services share: TLS, bearer tokens, the error format, paging and long-running operations.
const { execFileSync } = require("node:child_process");
const { randomUUID } = require("node:crypto");
const { once } = require("node:events");
const https = require("node:https");
const { text } = require("node:stream/consumers");

const SUBSCRIPTION = "0b1f6471-1bf0-4dda-aec3-111122223333";
const GROUP = "Muster-Nodes";
const GROUP_ID = `/subscriptions/${SUBSCRIPTION}/resourceGroups/${GROUP}`;
const ACCESS_TOKEN = "static-fake-access-token";
const PAGE_SIZE = 2;

const SKUS = Object.entries({
  Standard_D4s_v5: { vCPUs: 4, vCPUsAvailable: 4, MemoryGB: 16 },
  "Standard_E8-2s_v5": { vCPUs: 8, vCPUsAvailable: 2, MemoryGB: 64 },
  Standard_DS1_v2: { vCPUs: 1, MemoryGB: 3.5 },
  Standard_NC4as_T4_v3: { vCPUs: 4, MemoryGB: 28, GPUs: 1 },
  Standard_NV32as_v4: { vCPUs: 32, MemoryGB: 112, GPUs: 1 },
}).map(([name, has]) => ({
  resourceType: "virtualMachines",
  name,
  capabilities: Object.entries(has).map(([name, value]) => ({ name, value: String(value) })),
}));

class Refusal extends Error {
  constructor(status, code, message, { details, headers } = {}) {
    super(message);
    this.answer = { status, headers, type: "error", body: { error: { code, message, details } } };
  }
}

function newCertificate() {
  const command =
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=fake-azure -addext subjectAltName=IP:127.0.0.1";
  const pem = execFileSync("openssl", command.split(" "), { encoding: "utf8", stdio: "pipe" });
  const [key, cert] = pem.split(/(?=-----BEGIN CERTIFICATE)/);
  return { key, cert };
}

/** A TLS server on loopback. `answer(request, bodyText)` gives `{ status, headers, body }`. */
async function serveJson(answer) {
  const credentials = newCertificate();
  const server = https.createServer(credentials, async (request, response) => {
    const { status = 200, headers, body } = await answer(request, await text(request).catch(() => ""));
    response.writeHead(status, { ...(body && { "content-type": "application/json; charset=utf-8" }), ...headers });
    response.end(body && JSON.stringify(body));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `https://127.0.0.1:${server.address().port}`,
    certificate: credentials.cert,
    stop: () => new Promise((resolve) => server.close(resolve).closeAllConnections()),
  };
}

/** A subclass has `apiVersion` and `route(request)`. Each body names its `type`, for the checks of shapes. */
class FakeResourceManager {
  /** Every body that was sent or received, kept across resets. */
  bodies = [];

  async start() {
    this.reset();
    const server = await serveJson((request, body) => this.#answer(request, body));
    this.url = server.url;
    this.stop = server.stop;
    this.settings = { endpoint: server.url, endpointCaCertificate: server.certificate };
    this.env = { MUSTER_AZURE_ACCESS_TOKEN: ACCESS_TOKEN };
    return this;
  }

  reset() {
    this.requests = [];
    this.operations = new Map();
    this.interceptors = [];
    this.lateFailures = [];
    this.gate = undefined;
    /** The host that links to pages and operations name. */
    this.linkBase = undefined;
  }

  /** Requests such as "PUT /subscriptions/…" that match. */
  seen(pattern) {
    return this.requests.filter(({ line }) => pattern.test(line));
  }

  /** Runs before the next matching requests. It may throw a `Refusal`, or return an answer. */
  intercept(pattern, action, times = 1) {
    this.interceptors.push({ pattern, action, times });
  }

  refuse(pattern, status, code, message, { times, ...rest } = {}) {
    this.intercept(pattern, () => new Refusal(status, code, message, rest).answer, times);
  }

  /** The next create is accepted, and then fails. */
  failNextLate(error = { code: "ZonalAllocationFailed", message: "Allocation failed in this zone." }) {
    this.lateFailures.push(error);
  }

  /** Operations begun from now on stay in progress until the returned function is called. */
  hold() {
    const { promise, resolve } = Promise.withResolvers();
    this.gate = promise;
    return () => resolve((this.gate = undefined));
  }

  /** The headers of an operation that does `work` later. It fails with the error that `work` returns, if any. */
  operation(work) {
    const name = randomUUID();
    const record = { name, status: "InProgress", startTime: new Date().toISOString() };
    this.operations.set(name, record);
    void Promise.resolve(this.gate)
      .then(work)
      .catch((cause) => ({ code: "FakeIsBroken", message: cause.stack }))
      .then((error) => {
        Object.assign(record, { status: error ? "Failed" : "Succeeded", endTime: new Date().toISOString(), error });
      });
    const path = `/subscriptions/${SUBSCRIPTION}/providers/${this.namespace}/locations/westeurope/operations/${name}`;
    return { "azure-asyncoperation": `${this.linkBase ?? this.url}${path}?api-version=${this.apiVersion}` };
  }

  page({ url }, items) {
    const start = Number(url.searchParams.get("$skiptoken") ?? 0);
    const next = new URL(`${url.pathname}${url.search}`, this.linkBase ?? this.url);
    next.searchParams.set("$skiptoken", start + PAGE_SIZE);
    return {
      value: items.slice(start, start + PAGE_SIZE),
      ...(start + PAGE_SIZE < items.length && { nextLink: next }),
    };
  }

  checkPreconditions({ headers }, etag) {
    const ifMatch = headers["if-match"];
    const stale = ifMatch && (!etag || (ifMatch !== "*" && ifMatch !== etag));
    if (stale || (etag && headers["if-none-match"] === "*")) {
      throw new Refusal(412, "PreconditionFailed", "The condition in the request's headers is not met.");
    }
  }

  checkTags(tags = {}) {
    const bad = Object.entries(tags).find(([name, value]) => /[<>%&\\?/]/.test(name) || value.length > 256);
    if (bad || Object.keys(tags).length > 50) throw new Refusal(400, "InvalidTag", "The tags are not valid.");
  }

  record(type, body, direction) {
    if (type && body) this.bodies.push({ type, direction, body: JSON.parse(JSON.stringify(body)) });
  }

  async #answer({ method, url: target, headers }, bodyText) {
    const url = new URL(target, this.url);
    const path = decodeURIComponent(url.pathname);
    const body = bodyText ? JSON.parse(bodyText) : undefined;
    const request = { method, url, path, headers, body, line: `${method} ${path}` };
    this.requests.push(request);
    const answer = await this.#dispatch(request).catch(
      (error) => error.answer ?? new Refusal(400, "FakeIsBroken", error.stack).answer,
    );
    this.record(answer.type, answer.body, "response");
    return answer;
  }

  async #dispatch(request) {
    const { headers, url, path, line } = request;
    if (headers.authorization !== `Bearer ${ACCESS_TOKEN}`) {
      throw new Refusal(401, "InvalidAuthenticationToken", "The access token is invalid.");
    }
    const isSkuList = path.endsWith("/providers/Microsoft.Compute/skus");
    const apiVersion = isSkuList ? "2021-07-01" : path.includes("/disks/") ? "2026-03-02" : this.apiVersion;
    if (url.searchParams.getAll("api-version").join() !== apiVersion) {
      throw new Refusal(400, "InvalidApiVersionParameter", `The api-version must be ${apiVersion}.`);
    }
    const interceptor = this.interceptors.find(({ pattern, times }) => times > 0 && pattern.test(line));
    if (interceptor) interceptor.times--;
    const intercepted = await interceptor?.action(request);
    if (intercepted) return intercepted;

    const [, subscription, group] = /^\/subscriptions\/([^/]+)(?:\/resourceGroups\/([^/]+))?/i.exec(path) ?? [];
    if (subscription !== SUBSCRIPTION) throw new Refusal(404, "SubscriptionNotFound", "No such subscription.");
    if (group && group.toLowerCase() !== GROUP.toLowerCase()) {
      throw new Refusal(404, "ResourceGroupNotFound", `Resource group '${group}' could not be found.`);
    }
    if (isSkuList) {
      const inRegion = url.searchParams.get("$filter") === "location eq 'westeurope'";
      return { body: this.page(request, inRegion ? SKUS : []) };
    }
    const name = /\/operations\/([^/]+)$/.exec(path)?.[1];
    if (!name) return this.route(request);
    if (!this.operations.has(name)) throw new Refusal(404, "NotFound", "No such operation.");
    return { type: "operation", body: this.operations.get(name) };
  }
}

module.exports = { ACCESS_TOKEN, FakeResourceManager, GROUP, GROUP_ID, Refusal, SUBSCRIPTION, serveJson };
