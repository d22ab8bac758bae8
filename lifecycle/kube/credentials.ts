import http from "node:http";
import https from "node:https";
import { readTextFile } from "../../inputs/textFile.js";
import type { Kubeconfig } from "./kubeconfig.js";

/** Supplies the connection and identity of each request. */
export interface Credentials {
  requestOptions(): Promise<https.RequestOptions>;
  close(): void;
}

export function credentialsOf(kubeconfig: Kubeconfig): Credentials {
  const { cluster, user } = kubeconfig;
  const needsClient = user.exec || user["auth-provider"] || user.username || cluster["proxy-url"];
  const credentials = needsClient ? clientCredentials(kubeconfig) : staticCredentials(kubeconfig);
  return {
    ...credentials,
    async requestOptions() {
      const options = await credentials.requestOptions();
      const token = user.tokenFile ? readTextFile(user.tokenFile).trim() : user.token?.trim();
      const headers = {
        ...(token && { Authorization: `Bearer ${token}` }),
        ...(user.as && { "Impersonate-User": user.as }),
        ...(user["as-uid"] && { "Impersonate-Uid": user["as-uid"] }),
        ...(user["as-groups"] && { "Impersonate-Group": user["as-groups"] }),
      };
      return { ...options, headers: { ...headers, ...(options.headers as http.OutgoingHttpHeaders) } };
    },
  };
}

// Loading the Kubernetes client takes over a second, which certificates and tokens do not need.
function staticCredentials({ server, cluster, user }: Kubeconfig): Credentials {
  const decoded = (data: string | null | undefined) => (data ? Buffer.from(data, "base64") : undefined);
  const agent = server.startsWith("http:")
    ? new http.Agent({ keepAlive: true })
    : new https.Agent({
        keepAlive: true,
        ca: decoded(cluster["certificate-authority-data"]),
        cert: decoded(user["client-certificate-data"]),
        key: decoded(user["client-key-data"]),
        rejectUnauthorized: !cluster["insecure-skip-tls-verify"],
        ...(cluster["tls-server-name"] && { servername: cluster["tls-server-name"] }),
      });
  return { requestOptions: () => Promise.resolve({ agent }), close: () => agent.destroy() };
}

// Within this time, requests share one answer, so a burst of them runs an exec plugin once.
const REUSE_MS = 5000;

function clientCredentials({ text }: Kubeconfig): Credentials {
  const loaded = import("@kubernetes/client-node").then(({ KubeConfig }) => {
    const config = new KubeConfig();
    config.loadFromString(text);
    return config;
  });
  loaded.catch(() => {});
  let latest: { at: number; options: Promise<https.RequestOptions> } | undefined;
  const ask = async () => {
    const options: https.RequestOptions = {};
    await (await loaded).applyToHTTPSOptions(options);
    // The client keeps its first agent, and with it a plugin's first certificate, however old that gets.
    const agent = options.agent as https.Agent;
    if (options.cert) Object.assign(agent.options, { cert: options.cert, key: options.key });
    return options;
  };
  return {
    requestOptions() {
      if (!latest || Date.now() - latest.at > REUSE_MS) latest = { at: Date.now(), options: ask() };
      return latest.options;
    },
    close: () => {},
  };
}
