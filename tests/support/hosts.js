// Whole Debian hosts with systemd, sshd and cloud-init, each in its own namespaces on a local cluster's bridge.
const { execFile, spawn, spawnSync } = require("node:child_process");
const { createHash, generateKeyPairSync } = require("node:crypto");
const { once } = require("node:events");
const fs = require("node:fs");
const net = require("node:net");
const os = require("node:os");
const path = require("node:path");
const { promisify } = require("node:util");
const { utils } = require("ssh2");
const network = require("../../dist/providers/local/cluster/network");
const { cacheFolder, condaPrefix } = require("../../dist/providers/local/conda");
const { hierarchies, makeCgroup, removeCgroup } = require("../../dist/providers/local/host/cgroups");
const { runProgram } = require("../../dist/providers/local/host/programs");
const { eventually } = require("./eventually");
const { writeImage } = require("./hostsImage");
const { startMirror } = require("./hostsMirror");

const CGROUPS = require.resolve("../../dist/providers/local/host/cgroups");

/** The `kubelet` input of a pool on these hosts, which share a disk, a kernel and its swap with the real machine. */
const KUBELET = {
  config: {
    failSwapOn: false,
    makeIPTablesUtilChains: false,
    resolvConf: "",
    oomScoreAdj: 0,
    imageGCHighThresholdPercent: 100,
    evictionHard: { "nodefs.available": "0%", "nodefs.inodesFree": "0%", "imagefs.available": "0%" },
  },
};

/** Built on first use, in about 70 s. */
async function rootFolder() {
  const script = path.join(__dirname, "hostsRoot.sh");
  const digest = createHash("sha256").update(fs.readFileSync(script)).digest("hex").slice(0, 8);
  const folder = path.join(cacheFolder(), `test-hosts-${digest}`);
  fs.mkdirSync(cacheFolder(), { recursive: true });
  await runProgram("flock", [`${folder}.lock`, "sh", script, folder]);
  return folder;
}

/** Makes the cluster one that kubeadm can join, with kubeadm's own phases. */
async function prepareForKubeadm({ record, server, kubeconfigPath }, folder) {
  const kubeadm = path.join(await condaPrefix("kubernetes-node", record.version), "bin/kubeadm");
  const apiVersion = "kubeadm.k8s.io/v1beta4";
  const documents = [
    {
      apiVersion,
      kind: "InitConfiguration",
      localAPIEndpoint: { advertiseAddress: network.gatewayOf(record) },
      nodeRegistration: { criSocket: "unix:///run/containerd/containerd.sock" },
    },
    {
      apiVersion,
      kind: "ClusterConfiguration",
      kubernetesVersion: `v${record.version}`,
      controlPlaneEndpoint: new URL(server).host,
      networking: { serviceSubnet: network.serviceRange(record) },
    },
  ];
  const config = path.join(folder, "kubeadm.yaml");
  fs.writeFileSync(config, documents.map((document) => JSON.stringify(document)).join("\n---\n"));
  for (const phase of ["bootstrap-token", "upload-config kubeadm", "upload-config kubelet"]) {
    await runProgram(kubeadm, [
      "init",
      "phase",
      ...phase.split(" "),
      "--config",
      config,
      "--kubeconfig",
      kubeconfigPath,
    ]);
  }
}

/** As containerd's own release archive installs it: in /usr/local/bin, ahead of Debian's. */
function addContainerd2(root) {
  fs.mkdirSync(path.join(root, "usr/local/bin"), { recursive: true });
  for (const name of ["containerd", "containerd-shim-runc-v2", "ctr"]) {
    fs.copyFileSync(path.join(cacheFolder(), "bin", `${name}-2.2.10`), path.join(root, "usr/local/bin", name));
  }
}

function findInit(pid) {
  if (fs.readFileSync(`/proc/${pid}/comm`, "utf8") === "systemd\n") return pid;
  const children = fs.readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").split(" ").filter(Boolean);
  return children.map(findInit).find(Boolean);
}

async function sshAnswers(address) {
  const socket = net.connect(22, address);
  return once(socket, "data", { signal: AbortSignal.timeout(2000) }).finally(() => socket.destroy());
}

/** Attaches hosts to a cluster of localCluster.js. Call `stop` before the cluster's. */
async function startHosts(cluster) {
  const { record, imageArchive } = cluster;
  const root = await rootFolder();
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-hosts-"));
  const mirror = await startMirror(network.gatewayOf(record), path.join(root, "apt"));
  await prepareForKubeadm(cluster, folder);
  const keys = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const privateKey = keys.privateKey.export({ type: "sec1", format: "pem" });
  const authorizedKey = `ecdsa-sha2-nistp256 ${utils.parseKey(privateKey).getPublicSSH().toString("base64")}`;
  const running = new Map();

  /** Resolves once sshd answers. cloud-init runs `userData`. A `stock` host has no containerd yet. */
  async function boot({ name, userData, metaData, stock = false, containerd2 = false }) {
    const { address, podRange } = cluster.freeAddress();
    const slot = Number(address.split(".")[3]);
    const home = path.join(folder, `${slot}`, name);
    const aptUrl = mirror.aptUrl;
    writeImage(path.join(home, "upper"), {
      name,
      address,
      podRange,
      authorizedKey,
      aptUrl,
      imageArchive,
      userData,
      metaData,
    });
    if (containerd2) addContainerd2(path.join(home, "upper"));
    const layers = (stock ? ["stock"] : ["runtime", "stock"]).map((layer) => path.join(root, layer)).join(":");
    const namespaces = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];
    const command = ["unshare", ...namespaces, "sh", path.join(__dirname, "hostsBoot.sh"), home, layers, address];
    // The shell waits until it is in its cgroups, so that all it starts is too.
    const child = spawn("sh", ["-c", 'read -r _; exec "$@"', "sh", ...command], { stdio: ["pipe", "pipe", "inherit"] });
    const cgroup = `muster-host-${record.id}-${slot}`;
    running.set(name, { child, cgroup, slot, home, exited: once(child, "exit") });
    makeCgroup(cgroup);
    for (const hierarchy of hierarchies())
      fs.writeFileSync(path.join(hierarchy, cgroup, "cgroup.procs"), `${child.pid}`);
    child.stdin.write("\n");
    await once(child.stdout, "data");
    const link = network.linkOf(record, slot);
    await runProgram("ip", ["link", "add", link, "type", "veth", "peer", "name", "eth0", "netns", `${child.pid}`]);
    await runProgram("ip", ["link", "set", link, "master", network.bridgeOf(record), "up"]);
    await runProgram("ip", ["route", "replace", podRange, "via", address]);
    child.stdin.write("\n");
    await eventually(`sshd answers on ${name}`, () => sshAnswers(address), 60_000).catch((cause) => {
      throw new Error(`${cause.message}: ${fs.readFileSync(path.join(home, "boot.log"), "utf8")}`);
    });

    /** Runs a script as root, without SSH. */
    const exec = async (script) => {
      const enter = ["-t", `${findInit(child.pid)}`, "-m", "-u", "-i", "-n", "-p", "-r", "-w", "sh", "-ec", script];
      const env = { PATH: "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", HOME: "/root" };
      return (await promisify(execFile)("nsenter", enter, { env })).stdout.trim();
    };
    const hostKey = fs.readFileSync(path.join(home, "upper/etc/ssh/ssh_host_ed25519_key.pub"), "utf8").trim();
    const logs = () => exec("tail -n 40 /var/log/cloud-init-output.log 2>&1 || true; journalctl -n 60 --no-pager");
    /** Cuts the host off, or plugs it in again. It keeps running. */
    const setLink = (state) => runProgram("ip", ["link", "set", link, state]);
    return { name, address, hostKey, folder: home, exec, logs, setLink, entry: { name, address, hostKey } };
  }

  /** Pulls the plug. */
  async function remove(name) {
    const host = running.get(name);
    if (!host) return;
    host.child.stdin.end();
    await host.exited;
    await removeCgroup(host.cgroup);
    await network.detachSlot(record, host.slot);
    await fs.promises.rm(host.home, { recursive: true, force: true });
    running.delete(name);
  }

  /** For a test that crashes or is interrupted. */
  function abandon() {
    for (const { child } of running.values()) child.kill("SIGKILL");
    const script = "require(process.argv[1]).removeCgroup(process.argv[2])";
    for (const { cgroup } of running.values()) spawnSync(process.execPath, ["-e", script, CGROUPS, cgroup]);
    fs.rmSync(folder, { recursive: true, force: true });
  }
  process.on("exit", abandon);

  const join = { mirror: mirror.url, sandboxImage: cluster.image };
  return {
    boot,
    remove,
    mirror,
    privateKey,
    kubelet: KUBELET,
    /** The settings of the `kubelet` and the `kubeadm` join method. */
    join,
    kubeadmJoin: { ...join, ignorePreflightErrors: ["SystemVerification", "Swap"] },
    async stop() {
      await Promise.all([...running.keys()].map(remove));
      mirror.stop();
      process.off("exit", abandon);
      abandon();
    },
  };
}

module.exports = { startHosts };
