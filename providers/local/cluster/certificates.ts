import "reflect-metadata";
import * as x509 from "@peculiar/x509";
import { KeyObject, type webcrypto } from "node:crypto";
import { writeWhole } from "../host/files.js";
import { base64, kubeconfigText } from "./kubeconfigText.js";
import { type ClusterRecord, folderOf, kubeconfigPath } from "./record.js";

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const DAY_MS = 86_400_000;
const SERVICE_NAMES = ["kubernetes", "kubernetes.default", "kubernetes.default.svc"];

const newKeys = () => crypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
const privatePem = ({ privateKey }: webcrypto.CryptoKeyPair) =>
  KeyObject.from(privateKey).export({ type: "sec1", format: "pem" }).toString();

/** Writes the cluster's CA, keys and, last of all, its administrator's kubeconfig. */
export async function writeCredentials(cluster: ClusterRecord, server: string): Promise<void> {
  const validity = { notBefore: new Date(Date.now() - DAY_MS), notAfter: new Date(Date.now() + 3650 * DAY_MS) };
  const authorityKeys = await newKeys();
  const authority = await x509.X509CertificateGenerator.createSelfSigned({
    ...validity,
    name: `CN=muster-${cluster.id}`,
    keys: authorityKeys,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(true, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.digitalSignature, true),
      await x509.SubjectKeyIdentifierExtension.create(authorityKeys.publicKey),
    ],
  });

  function save(name: string, certificate: x509.X509Certificate, keys: webcrypto.CryptoKeyPair) {
    const pair = { certificate: `${certificate.toString("pem")}\n`, key: privatePem(keys) };
    writeWhole(folderOf(cluster, "pki", `${name}.crt`), pair.certificate);
    writeWhole(folderOf(cluster, "pki", `${name}.key`), pair.key);
    return pair;
  }

  async function issue(name: string, subject: string, extensions: x509.Extension[]) {
    const keys = await newKeys();
    const certificate = await x509.X509CertificateGenerator.create({
      ...validity,
      subject,
      issuer: authority.subject,
      publicKey: keys.publicKey,
      signingKey: authorityKeys.privateKey,
      signingAlgorithm: ALGORITHM,
      extensions: [
        new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
        await x509.AuthorityKeyIdentifierExtension.create(authorityKeys.publicKey),
        ...extensions,
      ],
    });
    return save(name, certificate, keys);
  }

  const ca = save("ca", authority, authorityKeys);
  await issue("apiserver", "CN=kube-apiserver", [
    new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
    new x509.SubjectAlternativeNameExtension([
      { type: "ip", value: new URL(server).hostname },
      ...["localhost", ...SERVICE_NAMES].map((value) => ({ type: "dns" as const, value })),
    ]),
  ]);
  const admin = await issue("admin", "O=system:masters, CN=muster-admin", [
    new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.clientAuth]),
  ]);
  writeWhole(folderOf(cluster, "pki/service-accounts.key"), privatePem(await newKeys()));
  const user = { "client-certificate-data": base64(admin.certificate), "client-key-data": base64(admin.key) };
  writeWhole(kubeconfigPath(cluster), kubeconfigText(`muster-${cluster.id}`, server, ca.certificate, user));
}
