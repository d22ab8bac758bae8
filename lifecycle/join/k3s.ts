import { createHash, type X509Certificate } from "node:crypto";
import type { KubeApi } from "../../kube/api.js";
import { Secrets, SYSTEM_NAMESPACE } from "../../kube/kinds.js";
import { type JoinSettings, k3sJoinOf } from "../model/joinSettings.js";
import { readCertificates } from "./request.js";

/** A token's credentials, in the form in which they follow its CA hash. */
function credentialsIn(token: string): string {
  if (token.startsWith("K10")) return token.slice(token.indexOf("::") + 2);
  return /^[a-z\d]{6}\.[a-z\d]{16}$/.test(token) ? token : `node:${token}`;
}

/** With the CA hash, an agent verifies the server before it sends the credentials. A token's own hash is kept. */
export function secureToken(token: string, caCertificate: string): string {
  return /^K10[^:]/.test(token) ? token : `K10${k3sCaHash(caCertificate)}::${credentialsIn(token)}`;
}

/** What no message may quote. */
export function agentSecretsOf(join: JoinSettings | undefined): string[] {
  const token = k3sJoinOf(join)?.settings.agentToken;
  return token ? [credentialsIn(token).replace(/^[^:]*:/, "")] : [];
}

/**
 * A server refuses an agent whose name it knows with another password. It forgets that some time after the Node is
 * deleted, and older releases never do for an agent that did not register. Call this only if there is no such Node.
 */
export async function forgetNodePassword(api: KubeApi, join: JoinSettings | undefined, node: string): Promise<void> {
  const program = k3sJoinOf(join)?.distribution.name;
  if (program) await api.delete(Secrets, { namespace: SYSTEM_NAMESPACE, name: `${node}.node-password.${program}` });
}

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
