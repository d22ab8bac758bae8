// A LocalCluster without the engine.
const { randomBytes } = require("node:crypto");
const { ClusterRoleBindings, Nodes, Secrets } = require("../../dist/kube/kinds");
const { ignoring } = require("../../dist/kube/transport");
const { createProvider } = require("../../dist/providers/local");
const { BUSYBOX_IMAGE, imagePath } = require("../../dist/providers/local/cluster/image");
const network = require("../../dist/providers/local/cluster/network");
const { SERVICES } = require("../../dist/providers/local/machine/guestScripts");
const { stopReal } = require("../../dist/providers/local/machine/real");
const { readMachine } = require("../../dist/providers/local/machine/record");
const { runOnMachine } = require("../../dist/providers/local/machine/run");
const { localSettings } = require("../../dist/providers/local/settings");
const { sampleRequest } = require("../../dist/testing");
const { startControlPlane } = require("./controlPlane");
const { eventually } = require("./eventually");
const { isReady } = require("./workload");

const BOOTSTRAP_ROLES = {
  "system:node-bootstrapper": "system:bootstrappers",
  "system:certificates.k8s.io:certificatesigningrequests:nodeclient": "system:bootstrappers",
};

/**
 * Everything that `startControlPlane` gives, on a bridge, with room for real machines. It takes the same settings, and
 * `cni: false`. With `simulated: true` it stays on loopback, and `addMachine` needs `local: { simulated: {} }`.
 */
async function startLocalCluster(settings = {}) {
  const plane = await startControlPlane({ simulated: false, ...settings });
  const { record, api } = plane;
  const { signal } = api.options;
  const provider = (local = {}) => createProvider(localSettings.parse(local), plane.environment);
  const run = (name, script) => runOnMachine(record, name, script, signal);
  let nextSlot = network.SLOTS.last + 1;
  return {
    ...plane,
    image: BUSYBOX_IMAGE,
    /** For `ctr -n k8s.io images import`. */
    imageArchive: imagePath(record),
    bridge: network.bridgeOf(record),
    gateway: network.gatewayOf(record),
    range: network.rangeOf(record),
    /** An address in the bridge's /24 that no machine gets, and a /24 for that host's pods. There are 40. */
    freeAddress() {
      const slot = nextSlot++;
      return { address: network.addressOf(record, slot), podRange: network.podRangeOf(record, slot) };
    },
    provider,
    /** A bootstrap token, with the roles that it needs. */
    newToken: () => newToken(api),
    /** Joins one machine without a pool. Resolves to its MachineInfo once its Node is Ready, or with `ready: false` exists. */
    async addMachine({ local, join, ready = true, ...overrides } = {}) {
      const request = sampleRequest(overrides);
      request.join = { ...request.join, token: await newToken(api), ...join };
      const machine = await (await provider(local).beginCreate(request, signal)).wait(signal);
      await eventually(`${machine.name} has joined`, async () => {
        const node = await api.get(Nodes, { name: machine.name });
        return ready ? isReady(node) : node;
      });
      return machine;
    },
    run,
    /** Until the machine is restarted. */
    killKubelet: (name) => run(name, "systemctl stop kubelet"),
    freezeKubelet: (name) => run(name, `kill -STOP $(cat ${SERVICES}/kubelet.pid)`),
    thawKubelet: (name) => run(name, `kill -CONT $(cat ${SERVICES}/kubelet.pid)`),
    /** Kills all of its processes, so that it is listed as stopped. */
    powerOff: (name) => stopReal(record, readMachine(record, name)),
  };
}

async function newToken(api) {
  for (const [role, group] of Object.entries(BOOTSTRAP_ROLES)) {
    const apiGroup = "rbac.authorization.k8s.io";
    const binding = {
      metadata: { name: `test:${role}` },
      roleRef: { apiGroup, kind: "ClusterRole", name: role },
      subjects: [{ apiGroup, kind: "Group", name: group }],
    };
    await api.create(ClusterRoleBindings, binding).catch(ignoring(409));
  }
  const [id, secret] = [3, 8].map((bytes) => randomBytes(bytes).toString("hex"));
  await api.create(Secrets, {
    metadata: { name: `bootstrap-token-${id}`, namespace: "kube-system" },
    type: "bootstrap.kubernetes.io/token",
    stringData: { "token-id": id, "token-secret": secret, "usage-bootstrap-authentication": "true" },
  });
  return `${id}.${secret}`;
}

module.exports = { isReady, startLocalCluster };
