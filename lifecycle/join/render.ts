import { gzipSync } from "node:zlib";
import { k3sJoinOf } from "../model/joinSettings.js";
import { renderEks } from "./eksMethod.js";
import { k3sSteps } from "./k3sMethod.js";
import { kubeadmSteps } from "./kubeadmMethod.js";
import { kubeletSteps } from "./kubeletMethod.js";
import { providerIdSteps } from "./providerId.js";
import { type JoinRequest, readCertificates, refuse, type RenderedJoin } from "./request.js";
import { renderScript } from "./scriptMethod.js";
import { type Step, stepScript, userSteps } from "./steps.js";

export type { JoinRequest, RenderedJoin };

/** EC2's limit, the lowest of the clouds. */
const MOST_BYTES = 16 * 1024;

/** What joins one machine: as cloud-init user data, and as a script for root. Throws `InputError`. */
export function renderJoin(given: JoinRequest): RenderedJoin {
  const request = withEndpoint(given);
  const rendered = renderMethod(request);
  const tooLarge = (text: string) => Buffer.byteLength(text) > MOST_BYTES;
  const { script } = rendered;
  const userData = tooLarge(script) && rendered.userData === script ? selfExtracting(script) : rendered.userData;
  if (tooLarge(userData)) {
    const size = `makes ${Buffer.byteLength(userData)} bytes of user data, and the limit is ${MOST_BYTES}`;
    refuse("join", `${size}; have a command download the long parts, or put them in the image`);
  }
  return { userData, script };
}

function renderMethod(request: JoinRequest): RenderedJoin {
  const { kubelet = {}, kubeadm, eks, script } = request.join;
  if (eks) return renderEks(request, eks);
  if (script) return renderScript(request, script);
  const k3s = k3sJoinOf(request.join);
  const { before, after } = k3s?.settings ?? kubeadm ?? kubelet;
  const steps = k3s ? k3sSteps(request, k3s) : kubeletServiceSteps(request);
  const text = stepScript(request.name, [...userSteps("before", before), ...steps, ...userSteps("after", after)]);
  return { userData: text, script: text };
}

function kubeletServiceSteps(request: JoinRequest): Step[] {
  const { kubelet = {}, kubeadm } = request.join;
  const steps = kubeadm ? kubeadmSteps(request, kubeadm) : kubeletSteps(request, kubelet);
  // After the first step, which stops on a machine that belongs to a cluster already.
  return steps.toSpliced(1, 0, ...providerIdSteps(request));
}

/** The request with its effective server and CA certificate, normalised. */
function withEndpoint(request: JoinRequest): JoinRequest {
  const [name, method] = Object.entries(request.join).find(([, value]) => value) ?? ["kubelet"];
  const address = method?.server ?? request.server;
  const server = (address.includes("://") ? address : `https://${address}`).replace(/\/+$/, "");
  if (!URL.canParse(server) || !server.startsWith("https://")) {
    refuse(`join.${name}.server`, `expected an address such as "https://10.0.0.1:6443", not "${address}"`);
  }
  const certificates = readCertificates(method?.caCertificate ?? request.caCertificate, `join.${name}.caCertificate`);
  return { ...request, server, caCertificate: certificates.map((certificate) => certificate.toString()).join("") };
}

function selfExtracting(script: string): string {
  return `#!/bin/sh
set -e
file=$(mktemp)
trap 'rm -f "$file"' EXIT
printf %s ${gzipSync(script, { level: 9 }).toString("base64")} | base64 -d | gzip -d >"$file"
sh "$file"
`;
}
