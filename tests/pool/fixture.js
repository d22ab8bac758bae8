// A real control plane with kwok for its kubelets, and a cloud in a folder. Pools run with the documented least RBAC.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const https = require("node:https");
const os = require("node:os");
const path = require("node:path");
const { text } = require("node:stream/consumers");
const yaml = require("yaml");
const { credentialsOf } = require("../../dist/kube/credentials");
const { Informer } = require("../../dist/kube/informer");
const kinds = require("../../dist/kube/kinds");
const { loadKubeconfig } = require("../../dist/kube/kubeconfig");
const { ensureSimulator } = require("../../dist/providers/local/simulation/simulator");
const { startControlPlane } = require("../support/controlPlane");
const { ROOT } = require("../support/engine");
const { eventually } = require("../support/eventually");

const { ConfigMaps, defineKind, Leases, Namespaces, Nodes, Pods, Secrets } = kinds;
const OURS = { namespace: "kube-system", labelSelector: "muster/pool" };

async function leastPrivileged({ api, kubeconfig }, rbac) {
  for (const document of yaml.parseAllDocuments(fs.readFileSync(path.join(ROOT, rbac), "utf8"))) {
    const object = document.toJS();
    await api.create(defineKind(object.apiVersion, object.kind), object);
  }
  const annotations = { "kubernetes.io/service-account.name": "muster" };
  const metadata = { name: "muster", namespace: "kube-system", annotations };
  await api.create(Secrets, { metadata, type: "kubernetes.io/service-account-token" });
  const data = await eventually("the account has a token", async () => (await api.get(Secrets, metadata)).data?.token);
  const token = Buffer.from(data, "base64").toString();
  const config = yaml.parse(kubeconfig);
  config.users[0].user = { token };
  return { token, kubeconfig: yaml.stringify(config) };
}

/** Call inside a `describe`. Each test gets a fresh cloud and namespace, and leaves a cluster with no Nodes. */
function usePoolFixture({ rbac = "docs/rbac.yaml" } = {}) {
  let serial = 0;
  const it = {
    /** A pool's inputs, with the cloud's settings under `cloud`. */
    args: ({ cloud, ...args } = {}) => ({
      kubeconfig: it.kubeconfig,
      size: 2,
      version: "1.33.4",
      machine: { custom: { module: path.join(__dirname, "cloud.js"), config: { folder: it.folder, ...cloud } } },
      ...args,
    }),
    machines(region = "north") {
      const home = path.join(it.folder, region);
      const files = fs.existsSync(home) ? fs.readdirSync(home).sort() : [];
      return files.map((file) => JSON.parse(fs.readFileSync(path.join(home, file), "utf8")));
    },
    names: (region) => it.machines(region).map(({ name }) => name),
    calls: (kind) =>
      fs
        .readFileSync(path.join(it.folder, "calls"), "utf8")
        .split("\n")
        .flatMap((line) => (line ? [JSON.parse(line)] : []))
        .filter(({ call }) => !kind || call === kind),
    inject: (faults) => fs.writeFileSync(path.join(it.folder, "faults.json"), JSON.stringify(faults)),
    vanish: (name) => fs.rmSync(path.join(it.folder, "north", `${name}.json`)),
    nodes: async () => (await it.api.list(Nodes)).items,
    pods: async () => (await it.api.list(Pods, { namespace: it.namespace })).items,
    tokens: async () => (await it.api.list(Secrets, OURS)).items,
    /** Changes a machine at the cloud, or with `as`, makes a copy of it. */
    edit(name, changes, as = name) {
      const machine = it.machines().find((candidate) => candidate.name === name);
      fs.writeFileSync(path.join(it.folder, "north", `${as}.json`), JSON.stringify({ ...machine, ...changes }));
    },
    /** Makes a Node look as if its kubelet had stopped reporting an hour ago, or with "False", had turned NotReady. */
    async silence(name, status = "Unknown") {
      await it.api.patch(Nodes, { name }, { metadata: { annotations: { "kwok.x-k8s.io/node": null } } });
      const lastTransitionTime = new Date(Date.now() - 3_600_000).toISOString().replace(/\.\d+/, "");
      await it.api.patch(
        Nodes,
        { name },
        { status: { conditions: [{ type: "Ready", status, lastTransitionTime }] } },
        "status",
      );
    },
    /** How many writes the API server has counted of the kinds that only a pool writes here. */
    async writesByMuster() {
      const options = await credentialsOf(loadKubeconfig(it.plane)).requestOptions();
      const response = await new Promise((resolve, reject) =>
        https.get(`${it.plane.server}/metrics`, options, resolve).on("error", reject),
      );
      const isWrite = (line) => /^apiserver_request_total.*verb="(POST|PUT|PATCH|DELETE)"/.test(line);
      const isOurs = (line) =>
        /subresource="eviction"|resource="(nodes|secrets|configmaps)".*subresource=""|"leases".*"(POST|DELETE)"/.test(
          line,
        );
      const lines = (await text(response)).split("\n").filter((line) => isWrite(line) && isOurs(line));
      return lines.reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
    },
    /** Calls back with each version of each object until the test ends. */
    async watch(kind, listener, selection) {
      const informer = new Informer(it.api.with({ signal: it.ending.signal }), kind, selection);
      informer.subscribe((current, previous) => listener(current, previous, informer));
      return informer.start();
    },
    async assertNoMarks() {
      for (const { metadata, spec } of await it.nodes()) {
        assert.ok(!spec.unschedulable, `${metadata.name} is cordoned`);
        assert.deepEqual(
          (spec.taints ?? []).filter(({ key }) => key.startsWith("muster/")),
          [],
        );
        assert.equal(metadata.labels["node.kubernetes.io/exclude-from-external-load-balancers"], undefined);
      }
    },
    async assertNothingLeft() {
      assert.deepEqual(it.names(), []);
      assert.deepEqual(await it.nodes(), []);
      for (const kind of [ConfigMaps, Leases, Secrets]) assert.deepEqual((await it.api.list(kind, OURS)).items, []);
    },
  };

  before(async () => {
    it.plane = await startControlPlane();
    it.api = it.plane.api;
    await ensureSimulator(it.plane.record, { podStart: 200, podStop: 100 }, it.api.options.signal);
    Object.assign(it, await leastPrivileged(it.plane, rbac));
  });
  after(() => it.plane?.stop());
  beforeEach(async () => {
    it.folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-cloud-"));
    it.namespace = `test-${++serial}`;
    it.ending = new AbortController();
    fs.writeFileSync(path.join(it.folder, "kubeconfig"), it.plane.kubeconfig);
    fs.writeFileSync(path.join(it.folder, "calls"), "");
    it.inject({});
    await it.api.create(Namespaces, { metadata: { name: it.namespace } });
    const account = { namespace: it.namespace, name: "default" };
    await eventually("pods can be made", () => it.api.get(defineKind("v1", "ServiceAccount"), account));
  });
  afterEach(async () => {
    it.ending.abort();
    const { api, namespace } = it;
    const wipe = async (kind, selection, removal) => {
      for (const object of (await api.list(kind, selection)).items)
        await api.delete(kind, kinds.refOf(object), removal);
    };
    for (const kind of ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"])
      await wipe(defineKind("apps/v1", kind), { namespace });
    await wipe(Pods, { namespace }, { gracePeriodSeconds: 0 });
    for (const kind of [Nodes, kinds.VolumeAttachments]) await wipe(kind);
    for (const kind of [ConfigMaps, Leases, Secrets]) await wipe(kind, OURS);
    await api.delete(ConfigMaps, { namespace: "kube-system", name: "muster-evictions" });
    fs.rmSync(it.folder, { recursive: true, force: true });
  });
  return it;
}

module.exports = { usePoolFixture };
