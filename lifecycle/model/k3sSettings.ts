// The inputs that only `join.k3s` and `join.rke2` have.
import { z } from "zod";
import { looseText } from "../../inputs/fields.js";
import type { Distribution } from "../../support/distributions.js";

const words = (text: string) => text.trim().split(/\s+/);

/** The options of both agents, and those of each one, as of 1.36. Options for control planes are left out. */
const OPTIONS = {
  both: words(`
    airgap-extra-registry alsologtostderr bind-address container-runtime-endpoint debug default-runtime
    disable-default-registry-endpoint enable-pprof image-credential-provider-bin-dir image-credential-provider-config
    kube-proxy-arg lb-server-port log node-external-dns node-external-ip node-internal-dns node-ip nonroot-devices
    private-registry protect-kernel-defaults resolv-conf selinux snapshotter v vmodule`),
  k3s: words(`
    disable-apiserver-lb flannel-cni-conf flannel-conf flannel-iface image-service-endpoint pause-image
    prefer-bundled-bin vpn-auth-file`),
  rke2: words(`
    cloud-provider-config cloud-provider-name control-plane-probe-configuration control-plane-resource-limits
    control-plane-resource-requests kube-proxy-extra-env kube-proxy-extra-mount kube-proxy-image kubelet-path
    pause-image profile runtime-image`),
};

const SET_ELSEWHERE: Record<string, string> = {
  server: "use `server`",
  token: "use `agentToken`",
  "token-file": "use `agentToken`",
  "node-label": "use `labels`",
  "node-taint": "use `taints`",
  "node-name": "it would give every Node the same name; use `nodeName`",
  "with-node-id": "use `nodeName`",
  "kubelet-arg": "use `kubelet.flags`",
  "data-dir": "upgrades and resets expect the default; mount a disk at /var/lib/rancher instead",
  "vpn-auth": "it holds a key; use vpn-auth-file",
};

/** An agent skips an option that it does not know, with only a line in its log. */
export function agentConfig({ name, title, mainConfig }: Distribution) {
  const accepted = [...OPTIONS.both, ...OPTIONS[name]].sort();
  const key = z.string().superRefine((option, context) => {
    if (Object.hasOwn(SET_ELSEWHERE, option)) context.addIssue(`cannot be set here: ${SET_ELSEWHERE[option]}`);
    else if (!accepted.includes(option)) {
      const other = `For another, have a \`before\` command write a file in ${mainConfig}.d`;
      context.addIssue(
        `is not an option of the ${title} agent that Muster sets; accepted: ${accepted.join(", ")}. ${other}`,
      );
    }
  });
  const value = z.union([looseText(), z.array(looseText())], {
    error: "expected text, a whole number, true or false, or a list of those",
  });
  return z.record(key, z.unknown().pipe(value));
}

/** No message quotes the token. */
export function agentToken({ name }: Distribution) {
  const serverToken =
    "is a server token, which gives full control of the cluster. Leave it out to use short-lived bootstrap tokens, " +
    `or set agent-token on the servers and use /var/lib/rancher/${name}/server/agent-token`;
  return z
    .string({ error: "expected text; put the token in quotes" })
    .trim()
    .superRefine((token, context) => {
      if (/^(K10[^:]*::)?server:/.test(token)) context.addIssue(serverToken);
      else if (!/^[^\s\p{Cc}]+$/u.test(token)) context.addIssue("expected a token, which is one word");
      else if (token.startsWith("K10") && !/^K10([\da-f]{64})?::([^:]*:.+|[a-z\d]{6}\.[a-z\d]{16})$/.test(token)) {
        context.addIssue("starts with K10, but is not a whole token of the form K10<CA hash>::node:<password>");
      }
    });
}
