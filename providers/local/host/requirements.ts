import { accessSync, constants, realpathSync } from "node:fs";
import { delimiter, join } from "node:path";
import { hierarchies } from "./cgroups.js";
import { findOnPath, isExecutable, runProgram } from "./programs.js";

const RUNTIME = ["containerd", "containerd-shim-runc-v2", "ctr", "runc", "busybox"] as const;
const DEBIAN_PACKAGES: Record<string, string> = {
  containerd: "containerd",
  "containerd-shim-runc-v2": "containerd",
  ctr: "containerd",
  runc: "runc",
  busybox: "busybox-static",
  ip: "iproute2",
  unshare: "util-linux",
  nsenter: "util-linux",
  pivot_root: "util-linux",
  mount: "mount",
  tar: "tar",
};
const CNI_PLUGINS = ["ptp", "host-local", "loopback"];
const CNI_FOLDERS = ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"];

export interface Runtime {
  programs: Record<(typeof RUNTIME)[number], string>;
  cniFolder: string;
}

export function requireLinux(): void {
  if (process.platform !== "linux") throw new Error(`A LocalCluster needs Linux, and this is ${process.platform}`);
}

const refusal = (what: string) =>
  new Error(`Real kubelets need ${what}. A LocalCluster with \`simulated: true\` runs simulated machines without that`);

/** The host's programs that machines run on. Throws with everything that the host lacks. */
export function findRuntime(): Runtime {
  requireLinux();
  const cniFolders = process.env.CNI_PATH?.split(delimiter) ?? CNI_FOLDERS;
  const cniFolder = cniFolders.find((folder) => CNI_PLUGINS.every((name) => isExecutable(join(folder, name))));
  const absent = Object.keys(DEBIAN_PACKAGES).filter((name) => !findOnPath(name));
  const packages = new Set(absent.map((name) => DEBIAN_PACKAGES[name]));
  if (!cniFolder) packages.add("containernetworking-plugins");
  const lacking = [
    process.getuid?.() !== 0 && `root (this is user ${process.getuid?.()})`,
    absent.length > 0 && `${absent.join(", ")} on PATH`,
    !cniFolder && `the CNI plugins ${CNI_PLUGINS.join(", ")} in ${cniFolders.join(" or ")}`,
  ].filter(Boolean);
  const remedy = packages.size > 0 ? ` (on Debian: apt-get install ${[...packages].join(" ")})` : "";
  if (!cniFolder || lacking.length > 0) throw refusal(lacking.join(", and ") + remedy);
  const programs = Object.fromEntries(RUNTIME.map((name) => [name, realpathSync(findOnPath(name) ?? name)]));
  return { programs: programs as Runtime["programs"], cniFolder };
}

/** Also tries what root is refused in an ordinary container. It changes nothing. */
export async function requireRealKubelets(signal: AbortSignal): Promise<void> {
  const { busybox } = findRuntime().programs;
  const libraries = await runProgram("ldd", [busybox], signal).catch(() => "");
  if (/\.so\b/.test(libraries)) {
    throw refusal(`a static busybox, which ${busybox} is not (on Debian: apt-get install busybox-static)`);
  }
  const namespaces = ["--net", "--mount", "--pid", "--cgroup", "--fork", "--mount-proc", "true"];
  await runProgram("unshare", namespaces, signal).catch((error: Error) => {
    signal.throwIfAborted();
    throw refusal(`permission to create namespaces, which a container has only when privileged (${error.message})`);
  });
  const folders = hierarchies();
  if (folders.length === 0 || !folders.every(isWritable)) throw refusal("writable cgroups under /sys/fs/cgroup");
}

function isWritable(path: string): boolean {
  try {
    accessSync(path, constants.W_OK);
    return true;
  } catch {
    return false;
  }
}
