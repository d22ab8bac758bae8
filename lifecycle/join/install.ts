import { containerdStep } from "./containerd.js";
import { crictlCheck, joinCgroupCheck } from "./hostChecks.js";
import { type JoinRequest, userFlags } from "./request.js";
import { DEFAULT_MIRROR, type JoinMethod } from "../model/joinSettings.js";
import { quote, RELEASES, writeFile } from "./shell.js";
import type { Step } from "./steps.js";

type Installing = JoinMethod<"kubelet">;

export const KUBELET_CONFIG = "/var/lib/kubelet/config.yaml";
export const KUBECONFIG = "/etc/kubernetes/kubelet.conf";
export const BOOTSTRAP_KUBECONFIG = "/etc/kubernetes/bootstrap-kubelet.conf";
export const PROGRAM_FOLDERS = "/usr/local/bin /usr/bin /opt/bin";

export function mirrorOf(method: { mirror?: string } | undefined): string {
  return (method?.mirror ?? DEFAULT_MIRROR).replace(/\/+$/, "");
}

/** Prepares a stock image and installs the given binaries, each at its version. Sets `$node` to the Node's name. */
export function installSteps(request: JoinRequest, method: Installing, programs: Record<string, string>): Step[] {
  return [
    {
      name: "check",
      commands: `${checkCommands(request, method, [KUBECONFIG])}\n${crictlCheck(programs.kubeadm, request)}`,
    },
    KERNEL,
    containerdStep(request, method),
    programsStep(method, programs),
  ];
}

/** Stops on a machine that has any of these files of a cluster, or cannot run this version. Sets `$node`. */
export function checkCommands(request: JoinRequest, { nodeName = "machine" }: Installing, files: string[]): string {
  const lowerCase = (command: string) => `$(${command} | tr A-Z a-z)`;
  const node = { machine: quote(request.name), hostname: lowerCase("uname -n"), fqdn: lowerCase("hostname -f") }[
    nodeName
  ];
  return `[ -d /run/systemd/system ] || fail "this join method needs systemd"
for file in ${files.join(" ")}; do
  [ ! -e $file ] || [ -e "$progress/begun" ] || fail "this machine already belongs to a cluster: $file exists"
done
node=${node}
[ -n "$node" ] || fail "this machine has no ${nodeName} to name its Node after"
${joinCgroupCheck(request)}`;
}

// A module may be built into the kernel, where modprobe cannot find it.
const KERNEL: Step = {
  name: "kernel",
  commands: `${writeFile("/etc/modules-load.d/muster.conf", "overlay\nbr_netfilter\n")}
modprobe -qa overlay br_netfilter || true
${writeFile(
  "/etc/sysctl.d/90-muster.conf",
  "net.ipv4.ip_forward=1\nnet.bridge.bridge-nf-call-iptables=1\nnet.bridge.bridge-nf-call-ip6tables=1\n",
)}
sysctl -qe -p /etc/sysctl.d/90-muster.conf`,
};

// The image's own binary is used if it has the right version, through a link that an upgrade can replace.
function programsStep(method: Installing, programs: Record<string, string>): Step {
  const calls = Object.entries(programs).map(([name, version]) => `provide ${name} ${quote(version)}`);
  return {
    name: "kubernetes",
    commands: `mirror=${quote(mirrorOf(method))}
${RELEASES}
provide() {
  mkdir -p /usr/local/bin
  for folder in ${PROGRAM_FOLDERS}; do
    is_version $folder/$1 $2 || continue
    [ $folder = /usr/local/bin ] || ln -sf $folder/$1 /usr/local/bin/$1
    return
  done
  download $1 $2 /usr/local/bin/$1
}
${calls.join("\n")}`,
  };
}

/** One argument of a unit's command line that stands for exactly this text. */
function unitWord(text: string): string {
  return JSON.stringify(text).replace(/[%$]/g, "$&$&");
}

const UNIT = `[Unit]
Description=Kubernetes node agent
Wants=network-online.target containerd.service
After=network-online.target containerd.service
StartLimitIntervalSec=0
[Service]
ExecStart=/usr/local/bin/kubelet
Restart=always
RestartSec=2
[Install]
WantedBy=multi-user.target
`;

/** The command line is a drop-in, so that it also wins over those of a packaged kubelet. */
export function serviceStep(request: JoinRequest, flags: string[]): Step {
  const { config, flags: given } = request.kubelet ?? {};
  const keepsSwap = config?.failSwapOn === false || given?.["fail-swap-on"] === "false";
  const words = [...flags, ...userFlags(request)].map(unitWord).join(" ");
  const dropIn = `[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
${keepsSwap ? "" : "ExecStartPre=-/sbin/swapoff -a\n"}ExecStart=
ExecStart=/usr/local/bin/kubelet --config=${KUBELET_CONFIG} --kubeconfig=${KUBECONFIG} --bootstrap-kubeconfig=${BOOTSTRAP_KUBECONFIG} $KUBELET_PROVIDER_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS ${words}
`;
  return {
    name: "service",
    commands: `${writeFile("/etc/systemd/system/kubelet.service", UNIT)}
${writeFile("/etc/systemd/system/kubelet.service.d/90-muster.conf", dropIn)}
${keepsSwap ? "" : "swapoff -a\n"}systemctl daemon-reload
systemctl -q enable kubelet`,
  };
}
