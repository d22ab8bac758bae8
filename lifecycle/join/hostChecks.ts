// What a version of Kubernetes needs from a host. Each check is a shell command that only reads, or empty.
import type { JoinRequest } from "./request.js";
import type { JoinMethod } from "../model/joinSettings.js";

export const minorOf = (version: string): number => Number(version.split(".")[1]);

const FIRST_TO_FAIL_ON_CGROUP_V1 = 35;
const FIRST_TO_NEED_CONTAINERD_2 = 38;
export const FIRST_WITHOUT_CRICTL = 31;

export const HAS_CGROUP_V2 = "[ -e /sys/fs/cgroup/cgroup.controllers ]";

export function ignoresPreflight(kubeadm: JoinMethod<"kubeadm"> | undefined, check: string): boolean {
  return (
    kubeadm?.ignorePreflightErrors?.some((name) => ["all", check.toLowerCase()].includes(name.toLowerCase())) ?? false
  );
}

/** `allowed` is a shell condition that holds where the kubelet accepts cgroup v1, which `setting` enables. */
export function cgroupCheck(
  version: string,
  allowed = "false",
  setting = "kubelet.config.failCgroupV1 to false",
): string {
  if (minorOf(version) < FIRST_TO_FAIL_ON_CGROUP_V1) return "";
  const problem = `kubelet ${version} does not start on cgroup v1. Boot this machine with cgroup v2, or set ${setting}`;
  return `${HAS_CGROUP_V2} || ${allowed} || fail "${problem}"`;
}

/** kubeadm refuses cgroup v1 even where the kubelet accepts it. */
export function joinCgroupCheck({ version, kubelet, failCgroupV1, join: { kubeadm } }: JoinRequest): string {
  const setting = kubelet?.flags?.["fail-cgroupv1"] ?? kubelet?.config?.failCgroupV1 ?? failCgroupV1;
  if (setting !== false && setting !== "false") return cgroupCheck(version);
  if (!kubeadm || minorOf(version) < FIRST_TO_FAIL_ON_CGROUP_V1 || ignoresPreflight(kubeadm, "SystemVerification"))
    return "";
  return `${HAS_CGROUP_V2} || fail "on cgroup v1, kubelet ${version} needs SystemVerification in join.kubeadm.ignorePreflightErrors"`;
}

/** Why containerd 1.x cannot serve this kubelet, if it cannot: it lacks the CRI method RuntimeConfig. */
export function whyNotContainerd1(version: string, kubeadm: JoinMethod<"kubeadm"> | undefined): string | undefined {
  if (minorOf(version) < FIRST_TO_NEED_CONTAINERD_2 || ignoresPreflight(kubeadm, "ContainerRuntimeVersion"))
    return undefined;
  return `kubelet ${version} needs containerd 2.0 or later, and this machine has 1.x. Upgrade containerd first`;
}

export function containerdCheck({ version, join }: JoinRequest): string {
  const problem = whyNotContainerd1(version, join.kubeadm);
  return problem ? `case $(containerd --version | cut -d' ' -f3) in 1.* | v1.*) fail "${problem}" ;; esac` : "";
}

export function crictlCheck(kubeadmVersion: string | undefined, { join }: JoinRequest): string {
  if (!kubeadmVersion || minorOf(kubeadmVersion) >= FIRST_WITHOUT_CRICTL) return "";
  if (ignoresPreflight(join.kubeadm, "FileExisting-crictl")) return "";
  return `has crictl || fail "kubeadm ${kubeadmVersion} needs crictl, which this machine does not have"`;
}
