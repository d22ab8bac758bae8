import { createHash, type X509Certificate } from "node:crypto";
import { readCertificates } from "./request.js";

/** The digest in a k3s token: of the root's DER where the first certificate chains to one, and else of the whole PEM. */
export function k3sCaHash(bundle: string): string {
  const [first, ...others] = readCertificates(bundle, "join.script.caCertificate");
  const root = first && rootOf(first, others);
  return createHash("sha256")
    .update(root?.raw ?? bundle)
    .digest("hex");
}

function rootOf(certificate: X509Certificate, others: X509Certificate[]): X509Certificate | undefined {
  const issuer = others.find((other) => certificate.checkIssued(other) && certificate.verify(other.publicKey));
  if (!issuer || issuer.checkIssued(issuer)) return issuer;
  return rootOf(
    issuer,
    others.filter((other) => other !== issuer),
  );
}

/** Whether a join script installs k3s or RKE2, whose kubelet has no service of its own. */
export const installsK3s = (template: string): boolean => /\{\{ *k3sToken *\}\}|get\.(k3s|rke2)\.io/.test(template);
