import { createHash } from "node:crypto";
import { stringify } from "yaml";
import { base64, type JoinRequest, refuse, registrationFlags, type RenderedJoin, userFlags } from "./request.js";
import type { JoinMethod } from "../model/joinSettings.js";
import { writeFile } from "./shell.js";
import { type Step, stepScript, userSteps } from "./steps.js";

const CONFIG_FILE = "/etc/eks/muster.yaml";
const AFTER_FILE = "/var/lib/muster/after.sh";

/** nodeadm reads its part of the user data by itself, and starts the kubelet once cloud-init has run the scripts. */
export function renderEks(request: JoinRequest, method: JoinMethod<"eks">): RenderedJoin {
  const config = stringify(nodeConfig(request, method), { version: "1.1", lineWidth: 0 });
  const [before, after] = [userSteps("before", method.before), userSteps("after", method.after)];

  const atBoot = after.length ? [...before, onceKubeletRuns(stepScript(request.name, after))] : before;
  const parts: [type: string, body: string][] = [["application/node.eks.aws", `---\n${config}`]];
  if (atBoot.length) parts.push(['text/x-shellscript; charset="utf-8"', stepScript(request.name, atBoot)]);

  const join = { name: "join", commands: `${writeFile(CONFIG_FILE, config)}\nnodeadm init -c file://${CONFIG_FILE}` };
  return { userData: multipart(parts), script: stepScript(request.name, [...before, join, ...after]) };
}

function nodeConfig(request: JoinRequest, method: JoinMethod<"eks">) {
  for (const [name, value] of Object.entries(request.kubelet?.flags ?? {})) {
    // nodeadm joins the flags with spaces into an environment file.
    if (!/[\s"'\\$`]/.test(value)) continue;
    refuse(`kubelet.flags["${name}"]`, "nodeadm cannot pass on spaces, quotes, `$` or `\\`; use `kubelet.config`");
  }
  return {
    apiVersion: "node.eks.aws/v1alpha1",
    kind: "NodeConfig",
    spec: {
      cluster: {
        name: method.clusterName,
        apiServerEndpoint: request.server,
        certificateAuthority: base64(request.caCertificate),
        cidr: method.serviceCidr,
      },
      featureGates: method.featureGates,
      kubelet: { config: request.kubelet?.config, flags: [...registrationFlags(request), ...userFlags(request)] },
    },
  };
}

/** Waiting in cloud-init itself would keep nodeadm from ever starting. */
function onceKubeletRuns(script: string): Step {
  const waiting = `until systemctl -q is-active kubelet; do sleep 1; done; sh ${AFTER_FILE}`;
  return {
    name: "schedule-after",
    commands: `${writeFile(AFTER_FILE, script)} 700\nsystemd-run --no-block --unit=muster-after sh -c '${waiting}'`,
  };
}

function multipart(parts: [type: string, body: string][]): string {
  // No part can hold a digest of itself.
  const boundary = createHash("sha256").update(parts.join()).digest("hex").slice(0, 32);
  const sections = parts.map(([type, body]) => {
    // cloud-init mangles a part that is not ASCII, unless it is encoded.
    const encoded = type.startsWith("text/") && /[^\t\n -~]/.test(body);
    const content = encoded
      ? `Content-Transfer-Encoding: base64\n\n${base64(body).replace(/.{76}/g, "$&\n")}`
      : `\n${body}`;
    return `--${boundary}\nContent-Type: ${type}\n${content}\n`;
  });
  return `MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="${boundary}"\n\n${sections.join("")}--${boundary}--\n`;
}
