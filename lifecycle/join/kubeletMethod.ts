import { isRecord } from "../../inputs/parse.js";
import { BOOTSTRAP_KUBECONFIG, installSteps, KUBECONFIG, KUBELET_CONFIG, serviceStep } from "./install.js";
import { type JoinRequest, registrationFlags, tokenOf } from "./request.js";
import { type JoinMethod, kubeletConfigOf } from "../model/joinSettings.js";
import { writeFile, writeSecret } from "./shell.js";
import type { Step } from "./steps.js";

const CA_FILE = "/etc/kubernetes/pki/ca.crt";
const UPSTREAM_RESOLVERS = "/run/systemd/resolve/resolv.conf";

/** Plain TLS bootstrap: the kubelet trades its token for a certificate. */
export function kubeletSteps(request: JoinRequest, method: JoinMethod<"kubelet">): Step[] {
  // Pods cannot reach the stub of systemd-resolved, which listens on the machine's loopback.
  const resolvers =
    request.kubelet?.config?.resolvConf === undefined
      ? `! grep -qs '^nameserver 127.0.0.53' /etc/resolv.conf || flags="$flags --resolv-conf=${UPSTREAM_RESOLVERS}"\n`
      : "";
  const commands = `touch "$progress/begun"
if [ ! -e ${KUBECONFIG} ] || [ ! -e /var/lib/kubelet/pki/kubelet-client-current.pem ]; then
flags=--hostname-override=$node
${resolvers}echo "KUBELET_KUBEADM_ARGS=$flags" | put /var/lib/kubelet/kubeadm-flags.env
${writeFile(CA_FILE, request.caCertificate)}
${writeFile(KUBELET_CONFIG, JSON.stringify(kubeletConfig(request)))}
${writeSecret(BOOTSTRAP_KUBECONFIG, JSON.stringify(bootstrapKubeconfig(request)))}
systemctl restart kubelet
fi
systemctl start kubelet
for second in $(seq 300); do
  [ ! -e /var/lib/kubelet/pki/kubelet-client-current.pem ] || break
  if [ $second = 300 ] || [ "$(systemctl show -p NRestarts --value kubelet)" -ge 5 ]; then
    fail "the kubelet got no certificate: $(journalctl -u kubelet -n 12 -o cat | cut -c-400)"
  fi
  sleep 1
done
rm -f ${BOOTSTRAP_KUBECONFIG}`;
  return [
    ...installSteps(request, method, { kubelet: request.version }),
    serviceStep(request, registrationFlags(request)),
    { name: "join", commands },
  ];
}

function kubeletConfig({ kubelet, clusterDns }: JoinRequest): Record<string, unknown> {
  const defaults = {
    apiVersion: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    authentication: { x509: { clientCAFile: CA_FILE } },
    cgroupDriver: "systemd",
    clusterDomain: "cluster.local",
    clusterDNS: clusterDns,
    containerRuntimeEndpoint: "unix:///run/containerd/containerd.sock",
    rotateCertificates: true,
  };
  return merged(defaults, kubeletConfigOf(kubelet));
}

function merged(base: Record<string, unknown>, changes: Record<string, unknown>): Record<string, unknown> {
  const entries = Object.entries(changes).map(([key, value]): [string, unknown] => {
    const old = base[key];
    return [key, isRecord(old) && isRecord(value) ? merged(old, value) : value];
  });
  return { ...base, ...Object.fromEntries(entries) };
}

function bootstrapKubeconfig(request: JoinRequest) {
  return {
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name: "cluster", cluster: { server: request.server, "certificate-authority": CA_FILE } }],
    users: [{ name: "bootstrap", user: { token: tokenOf(request) } }],
    contexts: [{ name: "bootstrap", context: { cluster: "cluster", user: "bootstrap" } }],
    "current-context": "bootstrap",
  };
}
