const assert = require("node:assert/strict");
const { once } = require("node:events");
const fs = require("node:fs");
const net = require("node:net");
const { setTimeout: delay } = require("node:timers/promises");
const { Worker } = require("node:worker_threads");
const yaml = require("yaml");
const { connect, KubeApi } = require("../../dist/kube/api");
const { Nodes } = require("../../dist/kube/kinds");
const { loadKubeconfig } = require("../../dist/kube/kubeconfig");
const { LeaseTaker } = require("../../dist/kube/lease");
const { Login } = require("../../dist/kube/login");
const { proxyFor } = require("../../dist/kube/proxy");
const { isNetworkFailure, isTransient, KubeError } = require("../../dist/kube/transport");
const { eventually } = require("../support/eventually");
const { Site, V1, execCredential, pki } = require("./servers.js");

const never = new AbortController().signal;

describe("logging in", () => {
  let site;
  beforeEach(async () => (site = await Site.open()));
  afterEach(() => site.close());
  const client = (entries, options) =>
    connect(loadKubeconfig({ kubeconfig: JSON.stringify(site.kubeconfig(entries)) }), { signal: never, ...options });
  const plugin = (script, more) => ({ exec: { apiVersion: V1, command: site.program("login", script), ...more } });
  const printing = (status) => site.file("answer", execCredential(status));
  const seen = (key) => site.requests.map((request) => request[key]);

  it("runs a plugin once for a burst of requests and for later connections, and reuses sockets", async () => {
    const user = plugin(`cat ${printing({ token: "one" })}`);
    const api = client({ user });
    for (let count = 0; count < 10; count++) await api.serverVersion();
    assert.equal(site.connections, 1);
    await Promise.all(Array.from({ length: 10 }, () => client({ user }).serverVersion()));
    assert.equal(site.runs.length, 1);
  });

  it("reuses a tunnel", async () => {
    const api = client({ user: { token: "t" }, cluster: { "proxy-url": `http://${await site.httpProxy()}` } });
    for (let count = 0; count < 5; count++) await api.serverVersion();
    assert.equal(site.tunnels.length, 1);
  });

  it("runs the plugin once more when many requests get a 401", async () => {
    const api = client({ user: plugin(`cat ${printing({ token: "one" })}`) });
    await api.serverVersion();
    printing({ token: "two" });
    site.apiServer({ accepts: ({ authorization }) => authorization === "Bearer two" });
    api.close();
    await Promise.all(Array.from({ length: 10 }, () => api.serverVersion()));
    assert.equal(site.runs.length, 2);
  });

  it("takes a new connection for a plugin's new certificate", async () => {
    const holding = ({ cert, key }) => printing({ clientCertificateData: cert, clientKeyData: key });
    let wanted = "admin";
    site.apiServer({ accepts: ({ certificate }) => certificate === wanted });
    const api = client({ user: plugin(`cat ${holding(pki.admin)}`) });
    await api.serverVersion();
    holding(pki.operator);
    wanted = "operator";
    await api.serverVersion();
    assert.deepEqual(seen("certificate"), ["admin", "admin", "operator"]);
  });

  it("follows a tokenFile that is replaced", async () => {
    const api = client({ user: { tokenFile: site.file("token", "one") } });
    await api.serverVersion();
    site.file("token", "two");
    await api.serverVersion();
    assert.deepEqual(seen("authorization"), ["Bearer one", "Bearer two"]);
  });

  it("ends a plugin that hangs when the run is cancelled", async () => {
    const stopping = new AbortController();
    const pidFile = site.file("pid", "");
    const asking = client(
      { user: plugin(`echo $$ > ${pidFile}; exec sleep 600`) },
      { signal: stopping.signal },
    ).serverVersion();
    await eventually("the plugin runs", () => fs.readFileSync(pidFile, "utf8"));
    stopping.abort(new Error("cancelled"));
    await assert.rejects(asking, { message: "cancelled" });
    await eventually("it has ended", () => !fs.existsSync(`/proc/${Number(fs.readFileSync(pidFile, "utf8"))}`));
  });

  it("does not wait for a browser that the plugin left open", async () => {
    const pidFile = site.file("pid", "");
    const user = plugin(`sleep 600 >/dev/null & echo $! > ${pidFile}; cat ${printing({ token: "t" })}`);
    assert.equal(await client({ user }).serverVersion(), "v1.34.3");
    process.kill(Number(fs.readFileSync(pidFile, "utf8")));
  });

  it("keeps a plugin's secret settings out of its error", async () => {
    const settings = {
      args: ["--client-secret=first", "--password", "second"],
      env: [{ name: "A_TOKEN", value: "third" }],
    };
    await assert.rejects(client({ user: plugin('echo "$* $A_TOKEN" >&2; exit 1', settings) }).serverVersion(), {
      message: /exit code 1: --client-secret=\[secret] --password \[secret] \[secret]$/,
    });
  });

  it("saves a refresh-token that works only once, for Helm and the next run", async () => {
    const config = await site.identityProvider({ rotates: true });
    const text = yaml.stringify(site.kubeconfig({ user: { "auth-provider": { name: "oidc", config } } }));
    const kubeconfig = site.file("config", `# mine\n${text}`);
    const loaded = [loadKubeconfig({ kubeconfig }), loadKubeconfig({ kubeconfig })];
    for (const each of loaded) await connect(each, { signal: never }).serverVersion();
    const saved = fs.readFileSync(kubeconfig, "utf8");
    assert.match(saved, /^# mine\n/);
    for (const each of [saved, ...loaded.map(({ text }) => text)]) {
      assert.match(yaml.parse(each).users[0].user["auth-provider"].config["refresh-token"], /^refresh-\d+-1$/);
    }
  });

  it("shares a renewed refresh-token with another thread", async () => {
    const user = { "auth-provider": { name: "oidc", config: await site.identityProvider({ rotates: true }) } };
    const workerData = loadKubeconfig({ kubeconfig: JSON.stringify(site.kubeconfig({ user })) });
    const api = connect(workerData, { signal: never });
    const program = `require(${JSON.stringify(require.resolve("../../dist/kube/api"))})
      .connect(require("node:worker_threads").workerData, { signal: new AbortController().signal }).serverVersion()`;
    await once(new Worker(program, { eval: true, workerData }), "exit");
    await api.serverVersion();
    assert.equal(site.requests.length, 2);
  });

  it("still takes the gcp and azure auth-providers, which kubectl has dropped", async () => {
    const gcp = {
      "access-token": "expired",
      expiry: "2020-01-01T00:00:00Z",
      "cmd-path": site.program("gcloud", `echo '{"credential": {"access_token": "renewed"}}'`),
      "cmd-args": "config config-helper --format=json",
      "token-key": "{.credential.access_token}",
      "expiry-key": "{.credential.token_expiry}",
    };
    const azure = { "access-token": "stored", "expires-on": `${Math.floor(Date.now() / 1000) + 600}` };
    for (const [name, config] of Object.entries({ gcp, azure })) {
      await client({ user: { "auth-provider": { name, config } } }).serverVersion();
    }
    assert.deepEqual(seen("authorization"), ["Bearer renewed", "Bearer stored"]);
    assert.equal(site.runs[0].args, gcp["cmd-args"]);
  });

  it("calls only the server's own silence a network failure, and tries a proxy again", async () => {
    const closed = `127.0.0.1:${await site.closedPort()}`;
    for (const [cluster, isNetwork] of [
      [{ server: `https://${closed}` }, true],
      [{ "proxy-url": `http://${closed}` }, false],
      [{ "proxy-url": `socks5://${closed}` }, false],
      [{ "proxy-url": `http://${await site.httpProxy({ answers: 503 })}` }, false],
    ]) {
      const error = await client({ cluster }, { retryTimeoutMs: 0 })
        .serverVersion()
        .catch((error) => error);
      assert.deepEqual([isTransient(error), isNetworkFailure(error)], [true, isNetwork], error.message);
    }
  });

  it("can be cancelled while a proxy is silent", async () => {
    const stopping = new AbortController();
    const port = await site.listen(net.createServer(() => stopping.abort(new Error("cancelled"))));
    const api = client({ cluster: { "proxy-url": `http://127.0.0.1:${port}` } }, { signal: stopping.signal });
    await assert.rejects(api.serverVersion(), { message: "cancelled" });
  });
});

describe("a credential that expires", () => {
  const realNow = Date.now;
  let now, answers, issues;
  const login = () => new Login(async () => (issues++, answers.shift()()));
  const lasting = (token) => () => ({ token, expiresAt: now + 600_000 });
  const failing = () => assert.fail("the session has ended");
  beforeEach(() => ([now, issues, Date.now] = [0, 0, () => now]));
  afterEach(() => (Date.now = realNow));
  async function tokensAt(subject, ...seconds) {
    const tokens = [];
    for (const second of seconds) {
      now = second * 1000;
      tokens.push((await subject.current(never, never)).token);
      await delay(0);
    }
    return tokens;
  }

  it("is renewed a minute ahead, without holding up a request", async () => {
    answers = [lasting("one"), lasting("two")];
    assert.deepEqual(await tokensAt(login(), 0, 539, 540, 541), ["one", "one", "one", "two"]);
  });

  it("is not sent in its last seconds", async () => {
    answers = [lasting("one"), lasting("two")];
    assert.deepEqual(await tokensAt(login(), 0, 596), ["one", "two"]);
  });

  for (const [when, second] of Object.entries({ "after a 401": 1, "once it has run out": 600 })) {
    it(`is renewed ${when} by one slow login, which outlives an impatient request but not its connection`, async () => {
      const logins = [];
      const subject = new Login((signal) => new Promise((resolve) => logins.push({ signal, resolve })));
      const closing = new AbortController();
      const giveUp = async () => {
        const request = new AbortController();
        const asking = subject.current(request.signal, closing.signal);
        request.abort(new Error("too late"));
        await assert.rejects(asking, { message: "too late" });
      };
      const first = subject.current(never, closing.signal);
      logins[0].resolve(lasting("one")());
      const issued = await first;
      if (second === 1) subject.discard(issued);
      now = second * 1000;

      await giveUp();
      await giveUp();
      assert.deepEqual([logins.length, logins[1].signal.aborted], [2, false]);
      closing.abort();
      await delay(0);
      assert.ok(logins[1].signal.aborted);
    });
  }

  it("is used while it lasts if its renewal fails", async () => {
    answers = [lasting("one"), failing, failing];
    const subject = login();
    assert.deepEqual(await tokensAt(subject, 0, 540, 541, 542), ["one", "one", "one", "one"]);
    assert.equal(issues, 2);
    await assert.rejects(tokensAt(subject, 600), { message: "login failed: the session has ended" });
  });
});

describe("a 401 from any transport", () => {
  const ref = { namespace: "default", name: "a" };
  function refusing(times) {
    const attempt = async () => {
      if (times-- > 0) throw new KubeError(401, "Unauthorized");
      return { metadata: {} };
    };
    return new KubeApi({ request: attempt, watch: attempt }, { signal: never });
  }

  for (const [name, call] of Object.entries({
    list: (api) => api.list(Nodes),
    write: (api) => api.patch(Nodes, ref, {}),
    eviction: (api) => api.evict(ref, {}),
    watch: (api) => api.watch(Nodes, { resourceVersion: "1" }, () => {}),
  })) {
    it(`is survived once by a ${name}, and then is a failed login`, async () => {
      await call(refusing(1));
      await assert.rejects(call(refusing(2)), { status: 401, message: "login failed: Unauthorized" });
    });
  }
});

describe("a lease whose renewal gets a 401", () => {
  it("holds writes back with a failed login, is not called lost, and is renewed once the login works", async () => {
    let [now, refusing] = [0, false];
    const clock = { now: () => now, after: () => () => {} };
    async function request({ body }) {
      if (refusing) throw new KubeError(401, "Unauthorized");
      return body;
    }
    const taker = new LeaseTaker(new KubeApi({ request }, { signal: never, clock }), "us");
    const onLost = () => assert.fail("the lease was called lost");
    const lease = await taker.take({ name: "pool", labels: {} }, undefined, { onLost });
    [now, refusing] = [7000, true];
    await assert.rejects(lease.confirm(), { message: "login failed: Unauthorized" });
    refusing = false;
    await lease.confirm();
  });
});

describe("NO_PROXY", () => {
  it("matches names, addresses and ranges by Go's rules", () => {
    for (const [host, NO_PROXY, isDirect] of [
      ["api.example.com", "example.com", true],
      ["example.com", "EXAMPLE.com", true],
      ["example.com", ".example.com", false],
      ["api.example.com", "*.example.com", true],
      ["badexample.com", "example.com", false],
      ["example.com", "example.com:443", true],
      ["example.com:6443", "example.com:443", false],
      ["198.51.100.7", "a, 198.51.100.0/24 ,", true],
      ["198.51.100.7", "100.7,198.51.100.0/99,", false],
      ["[2001:db8::1]", "2001:db8::/32", true],
      ["[2001:db8::1]", "2001:db8:0::1", true],
      ["[2001:db8::1]:6443", "[2001:db8::1]:6443", true],
      ["[::1]", "", true],
      ["127.8.0.1", "", true],
    ]) {
      const proxy = proxyFor(new URL(`https://${host}`), undefined, { HTTPS_PROXY: "proxy.test:3128", NO_PROXY });
      assert.equal(proxy?.href, isDirect ? undefined : "http://proxy.test:3128/", `${host} with ${NO_PROXY}`);
    }
  });
});
