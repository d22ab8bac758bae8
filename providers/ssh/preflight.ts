import { KUBELET_LISTENS } from "../../support/kubeletPort.js";
import { PRELUDE, printed } from "./claim.js";
import { FIND_CONTROL_PLANE } from "./reuse.js";

/** Kubernetes backdates a certificate by five minutes, so a slower clock would find it not yet valid. */
const MOST_SKEW_SECONDS = 240;
const LEAST_FREE_MB = 1024;

/** A host that has any of these belongs to a cluster. */
export const CLUSTER_FILES = [
  "/etc/kubernetes/kubelet.conf",
  "/etc/kubernetes/admin.conf",
  "/var/lib/kubelet/kubeconfig",
  "/var/lib/kubelet/pki/kubelet-client-current.pem",
  "/var/lib/rancher/*/agent/kubelet.kubeconfig",
].join(" ");

/** Each check only reads, and prints a line for each thing that is wrong. */
function checks(server: string): Record<string, string> {
  return {
    systemd: `[ -d /run/systemd/system ] || echo "it does not run systemd"`,
    tools: `for tool in flock setsid base64 sha256sum sysctl; do
  command -v $tool >/dev/null || echo "$tool is missing"
done`,
    cluster: `for file in ${CLUSTER_FILES}; do
  [ ! -e $file ] || echo "it belongs to a cluster already: $file exists"
done
${FIND_CONTROL_PLANE}`,
    port: `! ${KUBELET_LISTENS} || echo "port 10250 is in use, perhaps by a kubelet"`,
    containerd: `! grep -qsE '^ *disabled_plugins.*cri' /etc/containerd/config.toml ||
  echo "/etc/containerd/config.toml disables the CRI plugin"`,
    clock: `skew=$(($(date +%s) - ${Math.round(Date.now() / 1000)}))
[ \${skew#-} -le ${MOST_SKEW_SECONDS} ] || echo "its clock is $skew seconds off"`,
    disk: `free=$(df -Pm /var/lib | { read -r _; read -r _ _ _ free _; echo $free; })
[ "$free" -ge ${LEAST_FREE_MB} ] || echo "/var/lib has $free MB free, and ${LEAST_FREE_MB} are needed"`,
    // Only whether it answers: the join verifies who it is.
    apiServer: `server=$(${printed(server)})
curl -gks -o /dev/null -m 10 --url "$server/livez" 2>/dev/null
case $? in 6 | 7 | 28) echo "it cannot reach the API server at $server" ;; esac`,
  };
}

/** Prints all findings, a line each, and changes nothing. */
export function preflightScript(server: string, ignored: string[] = []): string {
  const wanted = Object.entries(checks(server)).filter(([name]) => !ignored.includes(name));
  const parts = wanted.map(([name, commands]) => `{\n${commands}\n} | sed 's/^/- ${name}: /'`);
  return [PRELUDE, "set +e", ...parts].join("\n");
}
