// A custom provider for a cloud that is a folder: a file a machine, a subfolder a region. Its Nodes are played by kwok.
const fs = require("node:fs");
const path = require("node:path");
const { setTimeout: delay } = require("node:timers/promises");
const { connect } = require("../../dist/kube/api");
const { defineKind, Nodes } = require("../../dist/kube/kinds");
const { loadKubeconfig } = require("../../dist/kube/kubeconfig");
const { ignoring } = require("../../dist/kube/transport");

const SigningRequests = defineKind("certificates.k8s.io/v1", "CertificateSigningRequest");
const fault = (message, code) => Object.assign(new Error(message), { code });

/**
 * The image decides what a machine does: "never-joins", "fails-late", "wrong-version", "slow", "anonymous" (its Node
 * has none of our labels), "refused", "small" (half a CPU), "tainted", "no-runtime" (Ready, but starts no pod),
 * "check-throws", "quotes-token", or anything else for one that works. `faults.json` holds what a test injects.
 */
module.exports = ({
  folder,
  region = "north",
  image = "good",
  placements,
  restartable,
  tag,
  astray,
  traits,
  subnet,
}) => {
  const home = path.join(folder, region);
  const fileOf = (name) => path.join(home, `${name}.json`);
  const read = (file) => JSON.parse(fs.readFileSync(file, "utf8"));
  const save = (machine) => fs.writeFileSync(fileOf(machine.name), JSON.stringify(machine));
  const faults = () => read(path.join(folder, "faults.json"));
  const note = (call, details) =>
    fs.appendFileSync(path.join(folder, "calls"), `${JSON.stringify({ call, ...details })}\n`);
  const admin = loadKubeconfig({ kubeconfig: path.join(folder, "kubeconfig") });
  const withApi = async (kubeconfig, signal, work) => {
    const api = connect(kubeconfig, { signal });
    return work(api).finally(() => api.close());
  };
  fs.mkdirSync(home, { recursive: true });

  async function boot({ name, version, join, placement }, machine, signal) {
    if (image === "fails-late") throw fault(`the disk of ${name} could not be attached; sent ${join.userData}`);
    if (image === "quotes-token") throw fault(`refused ${/K10\S+/.exec(join.userData)}`);
    if (image === "slow") await delay(4000, undefined, { signal });
    if (image === "never-joins") return;
    // What a kubelet does first, and what needs both a valid token and the RBAC for TLS bootstrap.
    await withApi({ ...admin, user: { token: join.token } }, signal, async (api) => {
      for (
        let tries = 0;
        !(await api.list(SigningRequests).catch(tries < 50 ? ignoring(401, 403) : undefined));
        tries++
      ) {
        await delay(100);
      }
    });
    const anonymous = image === "anonymous";
    const nodeName = anonymous ? `host-${machine.providerId.slice(-5)}` : name;
    const labels = {
      "kubernetes.io/hostname": nodeName,
      "topology.kubernetes.io/zone": placement?.zone,
      ...(!anonymous && join.labels),
    };
    const blank = Object.fromEntries(NODE_INFO.map((field) => [field, ""]));
    const allocatable = { cpu: image === "small" ? "500m" : "4", memory: "16Gi", pods: "110" };
    const taints = [
      ...join.taints,
      ...(image === "tainted" ? [{ key: "example.com/agent", effect: "NoSchedule" }] : []),
    ];
    const isPlayed = image !== "no-runtime";
    const node = {
      metadata: { name: nodeName, labels, annotations: isPlayed ? { "kwok.x-k8s.io/node": "fake" } : {} },
      spec: { taints, providerID: machine.providerId },
      status: {
        nodeInfo: { ...blank, kubeletVersion: image === "wrong-version" ? "v1.32.0" : `v${version}-acme.1` },
        allocatable,
        conditions: isPlayed ? [] : [{ type: "Ready", status: "True" }],
      },
    };
    await withApi(admin, signal, (api) => api.create(Nodes, node).catch(ignoring(409)));
  }

  const provider = {
    async describe() {
      if (faults().undescribed) throw fault("the cloud is down");
      return { template: { image, region }, placements, scope: faults().account ?? "home", ...traits };
    },
    async beginCreate(request) {
      const { name, owner, revision, placement, attempt, join } = request;
      note("create", { name, placement, attempt, token: join.token, labels: join.labels, region });
      if (image === "refused") throw fault("there is no such image");
      if (faults().full?.includes(placement?.size)) throw fault(`${placement.size} is sold out`, "NoCapacity");
      const machine = {
        name,
        owner,
        revision,
        placement,
        tag,
        image,
        subnet,
        state: "running",
        providerId: `folder://${region}/${name}`,
      };
      save(machine);
      return {
        name,
        wait: (signal) => boot(request, machine, signal).then(() => machine),
        cleanup: () => provider.delete(machine),
      };
    },
    async list(owner) {
      if (faults().down) throw fault("the cloud is down");
      const machines = fs.readdirSync(home).map((file) => read(path.join(home, file)));
      if (astray) for (const machine of machines) machine.state = "unknown";
      const owned = faults().blind || faults().account ? [] : machines.filter((machine) => machine.owner === owner);
      return faults().repeats ? [...owned, ...owned] : owned;
    },
    async delete({ name }) {
      note("delete", { name, region });
      if (astray || faults().account) return;
      fs.rmSync(fileOf(name), { force: true });
    },
    update: async (machine) => save({ ...machine, tag }),
    drifted: (machine) =>
      machine.subnet !== subnet
        ? "its subnet is no longer wanted"
        : faults().retiring?.includes(machine.name)
          ? "its host is retiring"
          : undefined,
    async onHealthCheck({ machine }, next) {
      if (machine.image === "check-throws") throw fault("connect ECONNREFUSED");
      return faults().sick?.includes(machine.name) ? { status: "unhealthy", reason: "StatusCheck" } : next();
    },
  };
  if (restartable) {
    provider.restart = async ({ name }) => {
      note("restart", { name });
      save({ ...read(fileOf(name)), state: "running" });
      if (faults().restartHelps) fs.writeFileSync(path.join(folder, "faults.json"), "{}");
    };
  }
  return provider;
};

const NODE_INFO =
  "architecture bootID containerRuntimeVersion kernelVersion kubeProxyVersion machineID operatingSystem osImage systemUUID".split(
    " ",
  );
