// What is on a new machine's disk. The host's /usr joins it, read-only, when the machine boots.
import { randomBytes } from "node:crypto";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import type { MachineRequest } from "../../contract.js";
import { BUSYBOX_IMAGE } from "../cluster/image.js";
import { kubeconfigText } from "../cluster/kubeconfigText.js";
import { addressOf, podRangeOf } from "../cluster/network.js";
import { type ClusterRecord, folderOf } from "../cluster/record.js";
import { writeWhole } from "../host/files.js";
import { INIT, KUBELET_SOURCE, SYSTEMCTL } from "./guestScripts.js";
import { labelsOf, machineFolder, providerIdOf } from "./record.js";

const FOLDERS = ["dev", "proc", "sys", "run", "root", "tmp", "opt/cni/bin", "etc/cni/net.d", "var/log", "var/tmp"];
const FROM_HOST = ["/etc/ld.so.cache", "/etc/os-release"];
const BOOTSTRAP_KUBECONFIG = "/etc/kubernetes/bootstrap-kubelet.conf";
const KUBECONFIG = "/etc/kubernetes/kubelet.conf";

const CONTAINERD_CONFIG = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "${BUSYBOX_IMAGE}"
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".containerd]
  # Unlike overlayfs, it works on any file system.
  snapshotter = "native"
`;

export const quote = (text: string) => `'${text.replaceAll("'", `'\\''`)}'`;

/** Where a path of the machine is on the host. */
export function onDisk(cluster: ClusterRecord, name: string, path = "/"): string {
  // The host's /usr hides the machine's, so this part is kept beside it and mounted back.
  return join(machineFolder(cluster, name), "root", path.replace(/^\/usr\/local\b/, "/var/usrlocal"));
}

export async function copyProgram(from: string, to: string): Promise<void> {
  fs.mkdirSync(dirname(to), { recursive: true });
  await fs.promises.copyFile(from, to, fs.constants.COPYFILE_FICLONE);
}

export async function writeDisk(cluster: ClusterRecord, request: MachineRequest, slot: number, kubelet: string) {
  const { name } = request;
  const at = (path: string) => onDisk(cluster, name, path);
  for (const folder of FOLDERS) fs.mkdirSync(at(folder), { recursive: true });
  fs.symlinkSync("../run", at("/var/run"));
  for (const path of FROM_HOST) if (fs.existsSync(path)) fs.copyFileSync(path, at(path));
  const cni = JSON.stringify(cniConfig(cluster, slot));
  const files = {
    "/etc/passwd": "root:x:0:0:root:/root:/bin/sh\n",
    "/etc/group": "root:x:0:\n",
    "/etc/hosts": `127.0.0.1 localhost\n${addressOf(cluster, slot)} ${name}\n`,
    "/etc/resolv.conf": "",
    "/etc/machine-id": `${randomBytes(16).toString("hex")}\n`,
    "/etc/containerd/config.toml": CONTAINERD_CONFIG,
    "/etc/cni/muster.conflist": cni,
    ...(cluster.cni && { "/etc/cni/net.d/10-muster.conflist": cni }),
    "/etc/kubernetes/pki/ca.crt": caCertificateOf(cluster),
    "/var/lib/kubelet/config.yaml": JSON.stringify(kubeletConfig(cluster, request), undefined, 2),
  };
  const programs = {
    "/etc/muster/init": INIT,
    "/etc/muster/containerd": "#!/bin/sh\nexec containerd\n",
    "/etc/muster/kubelet": `#!/bin/sh\nexec kubelet ${kubeletFlags(cluster, request, slot).map(quote).join(" ")}\n`,
    "/usr/local/bin/systemctl": SYSTEMCTL,
    "/usr/local/bin/muster-kubelet-source": KUBELET_SOURCE,
  };
  for (const [path, content] of Object.entries(files)) writeWhole(at(path), content, 0o644);
  for (const [path, content] of Object.entries(programs)) writeWhole(at(path), content, 0o755);
  writeToken(cluster, request);
  await copyProgram(kubelet, at("/usr/local/bin/kubelet"));
}

const caCertificateOf = (cluster: ClusterRecord) => fs.readFileSync(folderOf(cluster, "pki/ca.crt"), "utf8");

/** A machine reaches nothing but its own cluster's bridge, so the request's server and CA are ignored. */
export function writeToken(cluster: ClusterRecord, { name, join: { token } }: MachineRequest): void {
  const kubeconfig = kubeconfigText("default", cluster.server ?? "", caCertificateOf(cluster), { token });
  writeWhole(onDisk(cluster, name, BOOTSTRAP_KUBECONFIG), kubeconfig);
}

export const hasCertificate = (cluster: ClusterRecord, name: string) =>
  fs.lstatSync(onDisk(cluster, name, "/var/lib/kubelet/pki/kubelet-client-current.pem"), { throwIfNoEntry: false });

function cniConfig(cluster: ClusterRecord, slot: number) {
  const ipam = { type: "host-local", subnet: podRangeOf(cluster, slot), routes: [{ dst: "0.0.0.0/0" }] };
  return { cniVersion: "0.4.0", name: "muster", plugins: [{ type: "ptp", ipam }] };
}

function kubeletConfig(cluster: ClusterRecord, { name, join }: MachineRequest) {
  return {
    apiVersion: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    authentication: { x509: { clientCAFile: "/etc/kubernetes/pki/ca.crt" } },
    rotateCertificates: true,
    providerID: providerIdOf(cluster, name),
    containerRuntimeEndpoint: "unix:///run/containerd/containerd.sock",
    volumePluginDir: "/var/lib/kubelet/volume-plugins",
    resolvConf: "",
    makeIPTablesUtilChains: false,
    // The host's memory and disk are shared, so no kubelet may act as if they were its own.
    cgroupDriver: "cgroupfs",
    cgroupsPerQOS: false,
    enforceNodeAllocatable: [],
    failSwapOn: false,
    failCgroupV1: false,
    oomScoreAdj: 0,
    localStorageCapacityIsolation: false,
    imageGCHighThresholdPercent: 100,
    evictionHard: { "nodefs.available": "0%" },
    serverTLSBootstrap: join.kubelet?.approveServingCertificates,
    ...join.kubelet?.config,
    registerWithTaints: join.taints,
  };
}

function kubeletFlags(cluster: ClusterRecord, request: MachineRequest, slot: number): string[] {
  const labels = Object.entries(labelsOf(request)).map(([key, value]) => `${key}=${value}`);
  const flags = {
    config: "/var/lib/kubelet/config.yaml",
    kubeconfig: KUBECONFIG,
    "bootstrap-kubeconfig": BOOTSTRAP_KUBECONFIG,
    "node-ip": addressOf(cluster, slot),
    "node-labels": labels.join(","),
    ...request.join.kubelet?.flags,
  };
  return Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`);
}
