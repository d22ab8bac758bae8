import { secureToken } from "./k3s.js";
import {
  base64,
  type JoinRequest,
  labelList,
  publicKeyPins,
  refuse,
  type RenderedJoin,
  taintList,
  tokenOf,
  userFlags,
} from "./request.js";
import { type JoinMethod, kubeletConfigOf } from "../model/joinSettings.js";
import { quote, unixText } from "./shell.js";
import { stepScript, userStep, userSteps } from "./steps.js";

const PROPERTY = "join.script.template";

const PLACEHOLDERS: Record<string, (request: JoinRequest) => string> = {
  name: ({ name }) => name,
  version: ({ version }) => version,
  server: ({ server }) => server,
  token: tokenOf,
  k3sToken: (request) => secureToken(tokenOf(request), request.caCertificate),
  caCertificateBase64: ({ caCertificate }) => base64(caCertificate),
  caCertHash: (request) => publicKeyPins(request).join(","),
  labels: labelList,
  taints: taintList,
  kubeletConfigBase64: ({ kubelet }) =>
    base64(
      JSON.stringify({
        apiVersion: "kubelet.config.k8s.io/v1beta1",
        kind: "KubeletConfiguration",
        ...kubeletConfigOf(kubelet),
      }),
    ),
  kubeletFlags: (request) => userFlags(request).map(quote).join(" "),
};

export function renderScript(request: JoinRequest, method: JoinMethod<"script">): RenderedJoin {
  const text = fill(unixText(method.template).trimStart(), request);
  if (!(method.raw ?? text.startsWith("#cloud-config"))) {
    const steps = [...userSteps("before", method.before), userStep("join", text), ...userSteps("after", method.after)];
    const script = stepScript(request.name, steps);
    return { userData: script, script };
  }
  for (const key of ["before", "after"] as const) {
    if (method[key]?.length) refuse(`join.script.${key}`, "cannot be added to raw user data; put it in the template");
  }
  return { userData: text, script: `#!/bin/sh\necho '${PROPERTY} is raw user data, not a script' >&2\nexit 1\n` };
}

/** A placeholder may stand inside any kind of quotes, so its value holds no character that could end them. */
function fill(template: string, request: JoinRequest): string {
  const used = new Set<string>();
  const text = template.replace(/(\\?)\{\{ *([A-Za-z]\w*) *\}\}/g, (whole, escape: string, name: string) => {
    if (escape) return whole.slice(1);
    const value = Object.hasOwn(PLACEHOLDERS, name) ? PLACEHOLDERS[name]?.(request) : undefined;
    if (value === undefined) {
      const accepted = Object.keys(PLACEHOLDERS).join(", ");
      refuse(PROPERTY, `unknown placeholder ${whole}; accepted: ${accepted}. Write \\${whole} for the text itself`);
    }
    if (name !== "kubeletFlags" && /[^\w./:=,+[\]-]/.test(value)) {
      refuse(PROPERTY, `the value of ${whole} holds characters that a script would read as code`);
    }
    used.add(name);
    return value;
  });
  const carriers = { config: "kubeletConfigBase64", flags: "kubeletFlags" } as const;
  for (const key of ["config", "flags"] as const) {
    if (used.has(carriers[key]) || Object.keys(request.kubelet?.[key] ?? {}).length === 0) continue;
    refuse(`kubelet.${key}`, `would have no effect, since ${PROPERTY} has no {{${carriers[key]}}}`);
  }
  return text;
}
