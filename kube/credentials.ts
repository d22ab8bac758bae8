import type http from "node:http";
import { readTextFile } from "../inputs/textFile.js";
import { authProviderIssuer } from "./authProvider.js";
import { agentFor } from "./connection.js";
import { runExecPlugin } from "./execPlugin.js";
import type { Kubeconfig } from "./kubeconfig.js";
import type { UserEntry } from "./kubeconfigEntries.js";
import { type Issued, Login } from "./login.js";
import { proxyFor } from "./proxy.js";
import { LoginError } from "./transport.js";

/** The connection and identity for one request. */
export interface RequestOptions {
  agent: http.Agent;
  proxy?: URL;
  headers: http.OutgoingHttpHeaders;
  /** Makes the next request log in again. */
  onUnauthorized: () => void;
}

export interface Credentials {
  /** For messages, such as "the kubeconfig's token". */
  description: string;
  requestOptions(signal?: AbortSignal): Promise<RequestOptions>;
  close(): void;
}

// One `pulumi up` connects many times, and a plugin may take seconds or open a browser.
const pluginLogins = new Map<string, Login>();

export function credentialsOf(kubeconfig: Kubeconfig): Credentials {
  const { cluster } = kubeconfig;
  const server = new URL(kubeconfig.server);
  // Like kubectl, never send credentials in the clear.
  const isPlain = server.protocol === "http:";
  const user: UserEntry = isPlain ? {} : kubeconfig.user;
  const { login, description } = methodOf(user, kubeconfig);
  let closing = new AbortController();
  const agents = new Set<http.Agent>();
  let route: { agent: http.Agent; proxy?: URL; cert?: string } | undefined;

  // A connection keeps the certificate that it began with, so a new certificate needs new connections.
  function routeFor({ cert, key }: Issued) {
    if (route && route.cert === cert) return route;
    const proxy = proxyFor(server, cluster["proxy-url"]);
    const agent = agentFor(server, proxy, {
      ca: decoded(cluster["certificate-authority-data"]),
      cert: cert ?? decoded(user["client-certificate-data"]),
      key: key ?? (user["client-certificate-data"] ? decoded(user["client-key-data"]) : undefined),
      serverName: cluster["tls-server-name"] ?? undefined,
      insecure: cluster["insecure-skip-tls-verify"] ?? false,
    });
    for (const old of agents) {
      for (const idle of Object.values(old.freeSockets).flat()) idle?.destroy();
      if (Object.keys(old.sockets).length === 0) agents.delete(old);
    }
    agents.add(agent);
    return (route = { agent, proxy, cert });
  }

  return {
    description: isPlain ? "a request without credentials, which are sent only over https" : description,
    async requestOptions(signal = closing.signal) {
      const issued = (await login?.current(signal, closing.signal)) ?? {};
      const { agent, proxy } = routeFor(issued);
      const headers = { ...authorization(user, issued), ...impersonation(kubeconfig.user) };
      return { agent, proxy, headers, onUnauthorized: () => login?.discard(issued) };
    },
    close() {
      closing.abort();
      closing = new AbortController();
      for (const agent of agents) agent.destroy();
    },
  };
}

const decoded = (data: string | null | undefined) => (data ? Buffer.from(data, "base64") : undefined);

/** In kubectl's order: a plugin is run only for a user who has no other credential. */
function methodOf(user: UserEntry, kubeconfig: Kubeconfig): { description: string; login?: Login } {
  const { exec, "auth-provider": provider } = user;
  if (user.tokenFile) return { description: `the token in ${user.tokenFile}` };
  if (user.token) return { description: "the kubeconfig's token" };
  if (user.username) return { description: "the kubeconfig's username and password" };
  if (provider && !exec) {
    const description = `the token of the ${provider.name} auth-provider`;
    return { description, login: new Login(authProviderIssuer(kubeconfig)) };
  }
  if (user["client-certificate-data"]) return { description: "the kubeconfig's client certificate" };
  if (!exec) return { description: "a request without credentials, since the kubeconfig has none" };
  const { cluster } = kubeconfig;
  const key = JSON.stringify([exec, cluster]);
  const login = pluginLogins.get(key) ?? new Login((signal) => runExecPlugin(exec, cluster, signal));
  pluginLogins.set(key, login);
  return { description: `the credential from the plugin "${exec.command}"`, login };
}

function authorization(user: UserEntry, issued: Issued): http.OutgoingHttpHeaders {
  const token = (issued.token ?? staticToken(user))?.trim();
  if (token && /[^ -~]/.test(token)) throw new LoginError("the token holds a line break or a character outside ASCII");
  if (token) return { Authorization: `Bearer ${token}` };
  if (!user.username) return {};
  return { Authorization: `Basic ${Buffer.from(`${user.username}:${user.password ?? ""}`).toString("base64")}` };
}

/** The file is read each time, since a kubelet or an agent replaces it. */
function staticToken({ token, tokenFile }: UserEntry): string | null | undefined {
  try {
    return (tokenFile && readTextFile(tokenFile).trim()) || token;
  } catch (error) {
    if (token) return token;
    throw new LoginError(`cannot read the tokenFile ${tokenFile} (${(error as NodeJS.ErrnoException).code})`);
  }
}

function impersonation(user: UserEntry): http.OutgoingHttpHeaders {
  const extras = Object.entries(user["as-user-extra"] ?? {});
  const headers: (readonly [string, string[] | null | undefined])[] = [
    ["Impersonate-User", user.as ? [user.as] : []],
    ["Impersonate-Uid", user["as-uid"] ? [user["as-uid"]] : []],
    ["Impersonate-Group", user["as-groups"]],
    ...extras.map(([key, values]) => [`Impersonate-Extra-${escapeHeaderName(key)}`, values] as const),
  ];
  // Node writes each character of a header as one byte, and the server reads UTF-8.
  const asBytes = (value: string) => Buffer.from(value).toString("latin1");
  return Object.fromEntries(headers.flatMap(([name, values]) => (values?.length ? [[name, values.map(asBytes)]] : [])));
}

const escapeHeaderName = (key: string) => encodeURIComponent(key).replaceAll("(", "%28").replaceAll(")", "%29");
