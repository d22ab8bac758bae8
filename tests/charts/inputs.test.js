// What needs no cluster: order, input errors, and how inputs reach a release.
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { setTimeout: delay } = require("node:timers/promises");
const pulumi = require("@pulumi/pulumi");
const fc = require("fast-check");
const { ChartSequence } = require("pulumi-muster");
const { predecessorsOf } = require("../../dist/components/chartSequence/order");
const { UNKNOWN } = require("../../dist/inputs/parse");
const { chartFiles } = require("../../dist/lifecycle/charts/chartFolder");
const { PrivateFiles } = require("../../dist/lifecycle/charts/privateFiles");
const { WantedRelease } = require("../../dist/lifecycle/charts/release");
const { handler } = require("../../dist/resources/release/handler");
const { drive } = require("./driver");
const { HELM_VERSIONS, helmSandbox, setEnvironment } = require("./fixtures");

const KUBECONFIG = JSON.stringify({
  "current-context": "none",
  contexts: [{ name: "none", context: { cluster: "none" } }],
  clusters: [{ name: "none", cluster: { server: "https://127.0.0.1:1" } }],
});

describe("the order of charts", () => {
  const named = (...entries) => entries.map(([name, needs]) => ({ name, needs }));

  it("is the list's, unless needs says otherwise, and the bootstrap secrets are always first", () => {
    const order = predecessorsOf(named(["a"], ["b", []], ["c", ["b"]], ["d"]), true);
    const first = "bootstrap-secrets";
    assert.deepEqual(Object.fromEntries(order), {
      [first]: [],
      a: [first],
      b: [first],
      c: [first, "b"],
      d: [first, "a", "b", "c"],
    });
  });

  it("holds only earlier charts, and all that those wait for", () => {
    const lists = fc.array(fc.option(fc.array(fc.nat(), { maxLength: 3 }), { nil: undefined }), { maxLength: 12 });
    const property = fc.property(lists, (list) => {
      const charts = list.map((picks, index) => ({
        name: `${index}`,
        needs: index ? picks?.map((pick) => `${pick % index}`) : [],
      }));
      const order = predecessorsOf(charts, false);
      for (const { name, needs = [] } of charts) {
        const before = order.get(name);
        assert.ok(before.every((earlier) => Number(earlier) < Number(name)));
        assert.ok(
          [...needs, ...before.flatMap((earlier) => order.get(earlier))].every((need) => before.includes(need)),
        );
      }
    });
    fc.assert(property, { seed: 5 });
  });
});

describe("a ChartSequence's inputs", () => {
  let registered;
  beforeEach(async () => {
    registered = [];
    const newResource = async ({ type, name, inputs }) => {
      if (type.endsWith(":Release")) await delay(10);
      registered.push({ name, inputs });
      return { id: name, state: { ...inputs, release: { name } } };
    };
    await pulumi.runtime.setMocks({ newResource, call: () => ({}) }, "muster", "test", false);
  });
  afterEach(() => pulumi.runtime.waitForRPCs());
  const chart = (name, more) => ({ name, chart: "./any", ...more });
  const settled = (output) => new Promise((resolve) => output.apply(resolve));

  const refusals = [
    [{ charts: [chart("a"), chart("a")] }, /charts\[1\]\.name: duplicate/],
    [{ bootstrap: {}, charts: [chart("bootstrap-secrets")] }, /duplicate.*the chart that `bootstrap` installs/],
    [{ charts: [chart("a"), chart("b", { needs: ["z"] })] }, /charts\[1\]\.needs: unknown chart "z"; accepted: a/],
    [{ charts: [chart("a", { needs: ["b"] }), chart("b", { needs: ["a"] })] }, /cycle: a → b → a/],
    [{ charts: [chart("a", { needs: ["a"] })] }, /cycle: a → a/],
    [{ charts: [chart("a", { needs: ["b"] }), chart("b", { needs: [] })] }, /"b" comes later in the list/],
    [{ charts: [chart("--set")] }, /charts\[0\]\.name: expected up to 53 lower-case/],
    [{ charts: [chart("a", { value: {} })] }, /charts\[0\]\.value: unknown key "value"; accepted: .*values/],
    [{ chart: [] }, /chart: unknown key/],
    [{ charts: [chart("a", { version: 1.3 })] }, /charts\[0\]\.version: .*put it in quotes/],
    [{ charts: [chart("a", { timeout: 300 })] }, /charts\[0\]\.timeout: expected a duration with a unit/],
    [
      { charts: [chart("a", { repository: "https://me:hunter2@charts.test" })] },
      /^(?!.*hunter2).*put it in credentials/,
    ],
    [{ bootstrap: { tokens: [{ token: "hunter2" }] } }, /^(?!.*hunter2).*bootstrap\.tokens\[0\]\.token: expected 6/],
    [
      { bootstrap: { tokens: ["a", "b"].map((end) => ({ token: `abcdef.${end.repeat(16)}` })) } },
      /same six characters/,
    ],
  ];
  for (const [args, message] of refusals) {
    it(`are refused before any release is declared: ${message.source}`, async () => {
      assert.throws(() => new ChartSequence("s", { kubeconfig: KUBECONFIG, ...args }), { message });
      await pulumi.runtime.waitForRPCs();
      assert.deepEqual(
        registered.filter(({ name }) => name.startsWith("s/")),
        [],
      );
    });
  }

  const list = () => [
    chart("a", { values: { password: "hunter2" } }),
    chart("b", { credentials: { username: "me", password: "hunter2" } }),
  ];
  const forms = {
    "a plain list": list,
    "an Output": () => pulumi.output(list()),
    "a promise": () => delay(30).then(list),
    "a list of Outputs": () => list().map((entry) => pulumi.output(entry)),
    "a list whose names are Outputs": () => list().map((entry) => ({ ...entry, name: pulumi.output(entry.name) })),
  };
  for (const [form, charts] of Object.entries(forms)) {
    it(`give the same releases from ${form}, with their secrets, and all before a resource that depends on it`, async () => {
      const sequence = new ChartSequence("s", {
        kubeconfig: KUBECONFIG,
        bootstrap: pulumi.output({}),
        charts: charts(),
      });
      await settled(new pulumi.CustomResource("test:index:After", "after", {}, { dependsOn: [sequence] }).urn);
      const [, , a, b] = registered;
      assert.deepEqual(
        registered.map(({ name }) => name),
        ["s", "s/bootstrap-secrets", "s/a", "s/b", "after"],
      );
      assert.ok([a.inputs.values, b.inputs.credentials].every(pulumi.runtime.isRpcSecret));
      assert.deepEqual(a.inputs.values.value, { password: "hunter2" });
      assert.equal((await settled(sequence.releases)).length, 3);
    });
  }
});

describe("a release's inputs", () => {
  let box, chart, restoreEnvironment;
  before(async () => {
    box = await helmSandbox(HELM_VERSIONS[0]);
    chart = box.chart("any");
    restoreEnvironment = setEnvironment(box.env);
  });
  after(() => {
    restoreEnvironment();
    box.remove();
  });
  const preview = (inputs) => drive(handler, { kubeconfig: UNKNOWN, name: "any", chart }).preview(inputs);

  it("name a wrong path or a contradiction, even while values are unknown", async () => {
    await assert.rejects(
      preview({ chart: "./nowhere", values: UNKNOWN }),
      /chart: there is no folder or archive .*nowhere/,
    );
    await assert.rejects(preview({ chart: box.folder }), /has no Chart\.yaml/);
    await assert.rejects(
      preview({ valuesFiles: ["~/no-such.yaml"] }),
      /valuesFiles\[0\]: there is no file \/.*no-such/,
    );
    await assert.rejects(preview({ valuesFiles: ["https://charts.test/v.yaml?key=sesame"] }), ({ message }) => {
      assert.match(message, /valuesFiles\[0\]: expected a path, not a URL/);
      assert.doesNotMatch(message, /sesame/);
      return true;
    });
    await assert.rejects(preview({ version: "1.0.0" }), /version: is for a chart that is fetched/);
    await assert.rejects(
      preview({ chart: "oci://charts.test/a", repository: "https://charts.test" }),
      /repository: contradicts/,
    );
    const huge = box.write("huge.yaml", "");
    fs.truncateSync(huge, 17 * 1024 * 1024);
    await assert.rejects(preview({ valuesFiles: [huge] }), /larger than 16 MiB/);
  });

  it("quote no token from a URL that is malformed", async () => {
    const cases = [
      [{ chart: "any", repository: "https://me:hunter2/x@127.0.0.1:1" }, /repository: is not a valid URL/],
      [{ chart: "any", repository: "https://127.0.0.1:x/?token=hunter2" }, /repository: is not a valid URL/],
      [{ chart: "any", repository: "oci://hunter2@127.0.0.1:1" }, /repository: .*put it in credentials/],
      [{ chart: "oci://hunter2@127.0.0.1:1/any" }, /chart: .*put it in credentials/],
      [{ chart: "127.0.0.1:1/any.tgz?token=hunter2" }, /chart: .*starts with https/],
      [{ chart: "me:hunter2@127.0.0.1:1/any.tgz" }, /chart: .*starts with https/],
      [{ chart: "https:/hunter2@127.0.0.1:1/any.tgz" }, /chart: .*starts with https/],
      [{ chart: "oci://127.0.0.1:1/any?token=hunter2" }, /chart: .*put it in credentials/],
      [{ chart: "any", repository: "oci://127.0.0.1:1/charts?token=hunter2" }, /repository: .*put it in credentials/],
      [{ chart: "any?token=hunter2", repository: "https://127.0.0.1:1" }, /chart: .*put it in credentials/],
      [{ chart: "https://hunter2==@127.0.0.1:1/any.tgz" }, /chart: cannot fetch/],
    ];
    for (const [inputs, expected] of cases) {
      await assert.rejects(preview(inputs), ({ message }) => expected.test(message) && !message.includes("hunter2"));
    }
  });

  it("say so when helm is missing or too old", async () => {
    const old = box.write("old-helm", "#!/bin/sh\necho v3.9.4+gdbc6d8e\n");
    fs.chmodSync(old, 0o755);
    const cases = [
      [{ MUSTER_HELM: "", PATH: box.folder }, /The helm program is not on PATH\. Install Helm/],
      [{ MUSTER_HELM: path.join(box.folder, "none") }, /MUSTER_HELM names .*none, which is missing/],
      [{ MUSTER_HELM: old }, /is version v3\.9\.4.*Install Helm 3\.13 or later/],
    ];
    for (const [variables, message] of cases) {
      const restore = setEnvironment(variables);
      await assert.rejects(preview().finally(restore), message);
    }
  });

  it("keep their fingerprint from one version of Muster to the next, whatever the order of keys", async () => {
    const fingerprintOf = (values) => new WantedRelease({ chart, values }, new AbortController().signal).fingerprint();
    assert.equal(await fingerprintOf({ a: 1, b: { c: 2, d: 3 } }), "97c8a48325c4ce057a9dc812ddd4a40a");
    assert.equal(await fingerprintOf({ b: { d: 3, c: 2 }, a: 1 }), "97c8a48325c4ce057a9dc812ddd4a40a");
  });

  it("count the files that helm would package", async () => {
    const files = [
      "a.bak",
      "docs/a.md",
      "files/docs",
      "files/b.bak",
      "files/top",
      "top",
      "templates/.swap",
      "files/x/1.txt",
      "files/1.txt",
    ];
    const ignored = "# notes\r\n*.bak\r\ndocs/\r\n/top\r\nfiles/?.txt\r\n";
    const folder = box.chart("ignoring", {
      ...Object.fromEntries(files.map((file) => [file, ""])),
      ".helmignore": ignored,
    });
    fs.symlinkSync(path.join(chart, "templates"), path.join(folder, "linked"));
    await box.helm("package", folder, "--destination", box.folder);
    const listing = execFileSync("tar", ["-tf", path.join(box.folder, "any-1.0.0.tgz")], { encoding: "utf8" });
    assert.deepEqual(
      chartFiles(folder).sort(),
      listing
        .trim()
        .replace(/^any\//gm, "")
        .split("\n")
        .sort(),
    );
  });

  it("lie in a private folder, and only for the call, where files cannot be nameless", () => {
    const files = new PrivateFiles(false);
    const file = files.add("values", "secret");
    assert.deepEqual([fs.readFileSync(file, "utf8"), fs.statSync(file).mode & 0o77], ["secret", 0]);
    files.close();
    assert.equal(fs.existsSync(path.dirname(file)), false);
  });
});
