// Wrote snapshot.json: `node tests/format1/record.js FOLDER`, where FOLDER is a built checkout of commit 3cea07e.
// Everything that runs comes from that checkout. The snapshot stands for users' stacks, so it is not recorded again to
// make a test pass.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { POOLS, programOf, register } = require("./program");

const released = (file) => require(path.resolve(process.argv[2], file));
const muster = released("dist");
const { ConfigMaps, Leases, Nodes, Secrets } = released("dist/kube/kinds");
const { cloudlessEnvironment } = released("tests/clouds/socketGuard");
const { TOKEN, startFakeCompute } = released("tests/gcp/fakeCompute");
const { startControlPlane } = released("tests/support/controlPlane");
const { newStack } = released("tests/support/engine");
const { eventually } = released("tests/support/eventually");

/** What the API server sets itself, and what names the recording machine's files. */
const LEFT_OUT = ["managedFields", "resourceVersion", "uid", "sourcePosition", "stackTrace"];

async function record() {
  const plane = await startControlPlane();
  const { api } = plane;
  // How many more machines of a pool will join.
  const joining = { resting: Infinity, held: Infinity, failed: Infinity, killed: Infinity };
  const onBoot = ({ name }) => joining[name.split("-")[0]]-- > 0 && register(api, Nodes, name);
  const fake = await startFakeCompute({ onBoot });
  const stack = await newStack({ env: { ...cloudlessEnvironment(), GOOGLE_OAUTH_ACCESS_TOKEN: TOKEN } });
  const place = { kubeconfig: plane.kubeconfigPath, endpoint: fake.url };
  const first = { image: "node-1" };
  const up = (changes, options) => stack.up(programOf(muster, place, changes), options);

  await up({ held: first, failed: first, killed: first });
  await up({ failed: first, killed: first });
  joining.failed = 1;
  await assert.rejects(up({ failed: { rollout: { joinTimeout: "15s" } }, killed: first }), /no Node registered/);

  // The snapshot is taken while this run waits, so it holds what a power cut would leave.
  joining.killed = 1;
  const flags = { target: ["**:Pool::killed"] };
  const lastRun = up({ killed: { drain: { loadBalancerDelay: "20s" } } }, flags);
  await eventually("a Node is cordoned, and another machine has yet to join", async () => {
    const isCordoned = (await api.list(Nodes)).items.some(({ spec }) => spec.unschedulable);
    return (
      isCordoned &&
      fake.names().filter((name) => name.startsWith("killed")).length === POOLS.killed.rollout.maxSurge + 3
    );
  });
  const state = await stack.stack.exportStack();
  const ours = async (kind) => (await api.list(kind, { namespace: "kube-system", labelSelector: "muster/pool" })).items;
  const snapshot = {
    recordedOn: { kubeconfig: "KUBECONFIG", endpoint: fake.url, clusterUid: await api.clusterUid() },
    state,
    Node: (await api.list(Nodes)).items,
    ConfigMap: await ours(ConfigMaps),
    Lease: await ours(Leases),
    Secret: await ours(Secrets),
    // Their user data is long, and is never read back.
    instances: fake.project.instances.map((instance) => ({ ...instance, metadata: { items: [] } })),
  };
  const text = JSON.stringify(snapshot, (key, value) => (LEFT_OUT.includes(key) ? undefined : value), 1);
  fs.writeFileSync(path.join(__dirname, "snapshot.json"), `${text.replaceAll(place.kubeconfig, "KUBECONFIG")}\n`);

  joining.killed = Infinity;
  const joined = snapshot.Node.map(({ metadata }) => metadata.name);
  for (const name of fake.names()) if (!joined.includes(name)) await register(api, Nodes, name);
  await lastRun;
  await Promise.all([plane.stop(), fake.stop()]);
  stack.remove();
}

void record().then(() => process.exit(0));
