import { readdirSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import tls from "node:tls";

// Where Linux distributions keep their bundle, and their folder of single certificates.
const BUNDLES = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
  "/etc/ssl/cert.pem",
];
const FOLDERS = ["/etc/ssl/certs", "/etc/pki/tls/certs"];
const CERTIFICATE = /-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g;

/** The CAs that kubectl trusts when a kubeconfig names none, together with Node's own. */
export function systemRoots(): string[] {
  const { SSL_CERT_FILE, SSL_CERT_DIR, NODE_EXTRA_CA_CERTS } = process.env;
  const folders = SSL_CERT_DIR ? SSL_CERT_DIR.split(delimiter) : FOLDERS;
  const files = [
    ...(SSL_CERT_FILE ? [SSL_CERT_FILE] : BUNDLES),
    ...(NODE_EXTRA_CA_CERTS ? [NODE_EXTRA_CA_CERTS] : []),
    ...folders.flatMap((folder) => orNone(() => readdirSync(folder).map((name) => join(folder, name)))),
  ];
  const inFiles = files.flatMap((file) => orNone(() => readFileSync(file, "latin1").match(CERTIFICATE) ?? []));
  // macOS and Windows keep theirs in a store, which Node reads from 22.15 on.
  const inStore = process.platform !== "linux" && "getCACertificates" in tls ? tls.getCACertificates("system") : [];
  return [...new Set([...inFiles, ...inStore, ...tls.rootCertificates])];
}

function orNone(read: () => string[]): string[] {
  try {
    return read();
  } catch {
    return [];
  }
}
