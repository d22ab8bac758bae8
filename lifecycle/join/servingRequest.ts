import "reflect-metadata";
import type { V1CertificateSigningRequest } from "@kubernetes/client-node";
import { Pkcs10CertificateRequest, SubjectAlternativeNameExtension } from "@peculiar/x509";
import { isIP, SocketAddress } from "node:net";

const USAGES = ["digital signature", "key encipherment", "server auth"];

/** What a Node may have in its certificate. */
export interface Identity {
  nodeName: string;
  /** IP addresses and DNS names. */
  names: string[];
}

const normalized = (name: string) =>
  isIP(name) === 6 ? new SocketAddress({ address: name, family: "ipv6" }).address : name.toLowerCase();

/** Why a request asks for more than a serving certificate for this Node, if it does. */
export function whyNotApprovable(
  { spec }: V1CertificateSigningRequest,
  { nodeName, names }: Identity,
): string | undefined {
  if (!spec.groups?.includes("system:nodes")) return "it does not come from a Node";
  if (!spec.usages?.includes("server auth") || spec.usages.some((usage) => !USAGES.includes(usage))) {
    return "its key usages are not those of a serving certificate";
  }
  const { subjectName, extensions } = new Pkcs10CertificateRequest(Buffer.from(spec.request, "base64").toString());
  const subject = JSON.stringify([subjectName.getField("CN"), subjectName.getField("O")]);
  if (subject !== JSON.stringify([[`system:node:${nodeName}`], ["system:nodes"]])) return "its subject is not the Node";
  const own = names.map(normalized);
  const foreign = extensions
    .flatMap((extension) => (extension instanceof SubjectAlternativeNameExtension ? extension.names.items : []))
    .filter(({ type, value }) => type !== (isIP(value) ? "ip" : "dns") || !own.includes(normalized(value)));
  if (foreign.length === 0) return undefined;
  return `it names ${foreign.map(({ value }) => JSON.stringify(value)).join(", ")}, which the machine is not known to have`;
}
