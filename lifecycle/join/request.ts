import type { V1Taint } from "@kubernetes/client-node";
import { createHash, X509Certificate } from "node:crypto";
import { InputError } from "../../inputs/parse.js";
import type { JoinSettings, KubeletSettings } from "../model/joinSettings.js";

export interface JoinRequest {
  join: JoinSettings;
  name: string;
  /** The kubelet's, without a `v`. */
  version: string;
  /** The join method's own `server` and `caCertificate` win over these two. */
  server: string;
  caCertificate: string;
  token?: string;
  labels: Record<string, string>;
  taints: V1Taint[];
  kubelet?: KubeletSettings;
  /** The API server's, which decides the version of kubeadm. */
  serverVersion?: string;
  /** The addresses of the cluster's DNS Service, which a plain kubelet cannot find out. */
  clusterDns?: string[];
  /** What the kubelet configuration of a kubeadm cluster says. */
  failCgroupV1?: boolean;
  /** The provider's `providerId` trait. */
  providerId?: string;
}

export interface RenderedJoin {
  userData: string;
  script: string;
}

export function refuse(property: string, reason: string): never {
  throw new InputError([{ property, reason }]);
}

export function tokenOf({ token }: JoinRequest): string {
  return token ?? refuse("join", "this method needs a bootstrap token, and none was made");
}

/** Every certificate of a bundle that is PEM or the base64 of PEM. */
export function readCertificates(text: string, property: string): X509Certificate[] {
  const pem = text.includes("-----BEGIN") ? text : Buffer.from(text, "base64").toString();
  const blocks = pem.replace(/^[ \t]+|\r/gm, "").match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g);
  const problem = "expected the cluster's certificate authority, as PEM or as the base64 of PEM";
  if (!blocks) refuse(property, problem);
  try {
    return blocks.map((block) => new X509Certificate(block));
  } catch {
    return refuse(property, `${problem}; this certificate is damaged`);
  }
}

/** The pins that kubeadm takes: a hash of each CA's public key. */
export function publicKeyPins({ caCertificate }: JoinRequest): string[] {
  return readCertificates(caCertificate, "join").map(({ publicKey }) => {
    const key = publicKey.export({ type: "spki", format: "der" });
    return `sha256:${createHash("sha256").update(key).digest("hex")}`;
  });
}

export function labelList({ labels }: JoinRequest): string {
  const pairs = Object.entries(labels).map(([key, value]) => `${key}=${value}`);
  return pairs.sort().join(",");
}

export function taintList({ taints }: JoinRequest): string {
  return taints.map(({ key, value, effect }) => `${key}${value ? `=${value}` : ""}:${effect}`).join(",");
}

/** The flags with which a kubelet registers its labels and taints. */
export function registrationFlags(request: JoinRequest): string[] {
  const lists = { "node-labels": labelList(request), "register-with-taints": taintList(request) };
  return Object.entries(lists).flatMap(([name, list]) => (list ? [`--${name}=${list}`] : []));
}

export function userFlags({ kubelet }: JoinRequest): string[] {
  return Object.entries(kubelet?.flags ?? {}).map(([name, value]) => `--${name}=${value}`);
}

export const base64 = (text: string): string => Buffer.from(text).toString("base64");
