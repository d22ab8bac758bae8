// A claim outlives `kubeadm reset` and k3s's uninstall script, so a host that has one may have been put to another use.
import { DISTRIBUTIONS } from "../../support/distributions.js";

const CA_FILES = "/etc/kubernetes/pki/ca.crt /var/lib/rancher/*/agent/server-ca.crt";

export const CONTROL_PLANE_MANIFESTS =
  "/etc/kubernetes/manifests/kube-apiserver.yaml /etc/kubernetes/manifests/etcd.yaml";

/** Turns PEM into a line for each certificate. It has no single quote, so that it can stand inside them. */
export const CERTIFICATE_LINES = String.raw`tr -d " \r\n" | tr -s - "\n" | grep ^MI`;

/** Adds the certificate authorities that the host trusts now to those that go with its claim. */
export const NOTE_AUTHORITIES = `cat ${CA_FILES} 2>/dev/null | ${CERTIFICATE_LINES} >>"$folder/authorities" || true`;

// Processes are no evidence, since a worker's pods may host other clusters' control planes. A script join may run an
// agent under the name of the server's unit.
const servers = DISTRIBUTIONS.map(
  ({
    name,
    title,
    serverService: unit,
    files,
  }) => `if [ -e ${files.config} ] || [ -e /var/lib/rancher/${name}/server/tls/server-ca.key ]; then
  if systemctl -q is-active ${unit} || systemctl -q is-enabled ${unit} 2>/dev/null; then
    echo "it has become a server of ${title}: stop and disable ${unit}.service once its cluster can spare it"
  fi
fi`,
);

/** Prints a line for each part of a control plane that the host runs, or would run with a kubelet. */
export const FIND_CONTROL_PLANE = `for file in ${CONTROL_PLANE_MANIFESTS}; do
  [ ! -e $file ] || echo "it is a control-plane host: remove $file once its cluster can spare it"
done
${servers.join("\n")}`;

// A claim of an earlier release has no authorities.
const FIND_OTHER_CLUSTER = `[ ! -e "$folder/authorities" ] || for file in ${CA_FILES}; do
  trusted=$(cat $file 2>/dev/null | ${CERTIFICATE_LINES}) || continue
  echo "$trusted" | grep -qxFf "$folder/authorities" ||
    echo "it has joined another cluster, judging by $file: if only the CA was rotated, delete $folder/authorities"
done`;

/** Fails on a host that is no longer just the worker that was claimed. It only reads. */
export const REFUSE_REUSED = `uses=$(
${FIND_CONTROL_PLANE}
${FIND_OTHER_CLUSTER}
)
if [ -n "$uses" ]; then
  echo "this host was left as it is, since $uses" >&2
  echo "To keep it as it is for good, delete \${folder%/*} on it, and take it off machine.ssh.hosts" >&2
  exit 1
fi`;
