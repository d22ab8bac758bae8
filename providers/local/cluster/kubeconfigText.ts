import { stringify } from "yaml";

export const base64 = (text: string) => Buffer.from(text).toString("base64");

export function kubeconfigText(name: string, server: string, caCertificate: string, user: object): string {
  const kubeconfig = {
    apiVersion: "v1",
    kind: "Config",
    "current-context": name,
    contexts: [{ name, context: { cluster: name, user: name } }],
    clusters: [{ name, cluster: { server, "certificate-authority-data": base64(caCertificate) } }],
    users: [{ name, user }],
  };
  return stringify(kubeconfig, { lineWidth: 0, version: "1.1" });
}
