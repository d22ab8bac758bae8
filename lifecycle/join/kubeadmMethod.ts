import { minorOf } from "./hostChecks.js";
import { installSteps, KUBECONFIG, serviceStep } from "./install.js";
import { type JoinRequest, labelList, publicKeyPins, refuse, tokenOf } from "./request.js";
import { type JoinMethod, kubeletConfigOf } from "../model/joinSettings.js";
import { writeFile, writeSecret } from "./shell.js";
import type { Step } from "./steps.js";

/** Holds the pool's `kubelet.config`, which an upgrade applies again. */
export const PATCHES = "/etc/kubernetes/muster-patches";
const CONFIG_FILE = "/run/muster-kubeadm.json";
const NODE_NAME = "@NODE@";
const FIRST_WITH_KUBELET_PATCHES = 25;
const FIRST_WITH_V1BETA4 = 31;
const MOST_MINORS_BEHIND = 3;

/** kubeadm has to be of the control plane's minor version, although the kubelet may trail it. */
export function kubeadmVersionFor(method: JoinMethod<"kubeadm">, kubelet: string, serverVersion = ""): string {
  const server = /\d+\.\d+\.\d+/.exec(serverVersion)?.[0];
  return method.kubeadmVersion ?? (server && minorOf(server) > minorOf(kubelet) ? server : kubelet);
}

export function kubeadmSteps(request: JoinRequest, method: JoinMethod<"kubeadm">): Step[] {
  const version = kubeadmVersionFor(method, request.version, request.serverVersion);
  const ahead = minorOf(version) - minorOf(request.version);
  if (ahead < 0 || ahead > MOST_MINORS_BEHIND) {
    const rule = `kubeadm ${version} joins kubelets of its own minor version and the ${MOST_MINORS_BEHIND} before it`;
    refuse(method.kubeadmVersion ? "join.kubeadm.kubeadmVersion" : "version", `${rule}, not ${request.version}`);
  }
  if (minorOf(version) < FIRST_WITH_KUBELET_PATCHES) {
    refuse("join.kubeadm", `needs kubeadm 1.${FIRST_WITH_KUBELET_PATCHES} or later, not ${version}`);
  }

  const config = JSON.stringify(joinConfiguration(request, method, minorOf(version) >= FIRST_WITH_V1BETA4));
  const commands = `if [ ! -e "$progress/joined" ]; then
[ ! -e "$progress/begun" ] || { systemctl stop kubelet; rm -f ${KUBECONFIG} /etc/kubernetes/pki/ca.crt; }
touch "$progress/begun"
mkdir -p /etc/kubernetes/manifests
${writeFile(`${PATCHES}/kubeletconfiguration+merge.json`, JSON.stringify(kubeletConfigOf(request.kubelet)))}
${writeSecret(CONFIG_FILE, config)}
sed -i "s/${NODE_NAME}/$node/" ${CONFIG_FILE}
kubeadm join --config ${CONFIG_FILE} </dev/null || { rm -f ${CONFIG_FILE}; exit 1; }
rm -f ${CONFIG_FILE}
touch "$progress/joined"
fi`;
  return [
    ...installSteps(request, method, { kubelet: request.version, kubeadm: version }),
    // kubeadm does not quote flags, so the user's go into the unit.
    serviceStep(request, []),
    { name: "join", commands },
  ];
}

function joinConfiguration(request: JoinRequest, method: JoinMethod<"kubeadm">, v1beta4: boolean) {
  const { hostname, port, pathname } = new URL(request.server);
  if (pathname !== "/") refuse("join.kubeadm.server", `kubeadm needs an address with no path, not ${request.server}`);
  const labels = labelList(request);
  return {
    apiVersion: `kubeadm.k8s.io/${v1beta4 ? "v1beta4" : "v1beta3"}`,
    kind: "JoinConfiguration",
    discovery: {
      bootstrapToken: {
        apiServerEndpoint: `${hostname}:${port || 443}`,
        token: tokenOf(request),
        caCertHashes: publicKeyPins(request),
      },
    },
    nodeRegistration: {
      name: NODE_NAME,
      criSocket: "unix:///run/containerd/containerd.sock",
      taints: request.taints.map(({ key, value, effect }) => ({ key, value, effect })),
      kubeletExtraArgs: v1beta4 ? [{ name: "node-labels", value: labels }] : { "node-labels": labels },
      ignorePreflightErrors: method.ignorePreflightErrors,
    },
    patches: { directory: PATCHES },
  };
}
