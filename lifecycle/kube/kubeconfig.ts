import { existsSync, readFileSync } from "node:fs";
import { delimiter, dirname } from "node:path";
import { parseDocument, stringify } from "yaml";
import { z } from "zod";
import { resolvePath } from "../../inputs/fields.js";
import { checkInputs, InputError } from "../../inputs/parse.js";
import { readTextFile } from "../../inputs/textFile.js";

/** The inputs that choose a cluster, for every component that needs one. */
export const clusterInputs = {
  kubeconfig: z
    .string()
    .optional()
    .describe(
      "A kubeconfig's content, in YAML or JSON, or its path. Exec plugins, client certificates and proxies work.",
    )
    .meta({ secret: true, defaultText: "as kubectl" }),
  context: z.string().optional().describe("The kubeconfig context to use.").meta({ defaultText: "the current one" }),
};

export interface ClusterChoice {
  kubeconfig?: string;
  context?: string;
}

const text = z.string().nullish();
const name = z.union([z.string(), z.number()]).transform(String);
const clusterEntry = z.looseObject({
  server: text,
  "certificate-authority": text,
  "certificate-authority-data": text,
  "insecure-skip-tls-verify": z.boolean().nullish(),
  "tls-server-name": text,
  "proxy-url": text,
});
const userEntry = z.looseObject({
  token: text,
  tokenFile: text,
  "client-certificate": text,
  "client-certificate-data": text,
  "client-key": text,
  "client-key-data": text,
  exec: z.looseObject({ command: z.string() }).nullish(),
  as: text,
  "as-uid": text,
  "as-groups": z.array(z.string()).nullish(),
});
const kubeconfigFile = z.looseObject({
  "current-context": name.nullish(),
  clusters: z.array(z.object({ name, cluster: clusterEntry })).nullish(),
  users: z.array(z.object({ name, user: userEntry.nullish() })).nullish(),
  contexts: z.array(z.object({ name, context: z.looseObject({ cluster: name, user: name.nullish() }) })).nullish(),
});
type Source = z.output<typeof kubeconfigFile> & { folder: string };

/** One context of a kubeconfig, with the files that it names read in. */
export interface Kubeconfig {
  server: string;
  cluster: z.output<typeof clusterEntry>;
  user: z.output<typeof userEntry>;
  /** The same as a kubeconfig that stands alone. */
  text: string;
}

const refusal = (reason: string, property = "kubeconfig") => new InputError([{ property, reason }]);

export function loadKubeconfig({ kubeconfig, context: chosen }: ClusterChoice, folder = process.cwd()): Kubeconfig {
  const sources = kubeconfig === undefined ? defaultSources() : givenSources(kubeconfig, folder);
  // As in kubectl, the first file to define a name wins.
  const contexts = sources.flatMap((source) => source.contexts ?? []);
  const known = `its contexts are: ${contexts.map((entry) => entry.name).join(", ") || "none"}`;
  const contextName = chosen || sources.map((source) => source["current-context"]).find(Boolean);
  if (!contextName) throw refusal(`the kubeconfig has no current-context, so choose one; ${known}`, "context");
  const context = contexts.find((entry) => entry.name === contextName)?.context;
  if (!context) throw refusal(`the kubeconfig has no context "${contextName}"; ${known}`, "context");

  const clusterIn = (source: Source) => source.clusters?.find((entry) => entry.name === context.cluster);
  const userIn = (source: Source) => source.users?.find((entry) => entry.name === context.user);
  const clusterSource = sources.find(clusterIn);
  const userSource = sources.find(userIn);
  const cluster = { ...(clusterSource && clusterIn(clusterSource)?.cluster) };
  const user = { ...(userSource && userIn(userSource)?.user) };
  if (!clusterSource || !cluster.server) throw refusal(`there is no cluster "${context.cluster}" with a server`);
  if (context.user && !userSource) throw refusal(`there is no user "${context.user}"`);
  const server = cluster.server.includes("://") ? cluster.server : `https://${cluster.server}`;
  if (!URL.canParse(server)) throw refusal(`the server of cluster "${context.cluster}" is not a URL`);
  cluster.server = server.replace(/\/+$/, "");

  inlineFiles(cluster, ["certificate-authority"], clusterSource.folder);
  if (userSource) {
    inlineFiles(user, ["client-certificate", "client-key"], userSource.folder);
    if (user.tokenFile) user.tokenFile = resolvePath(user.tokenFile, userSource.folder);
    if (user.exec?.command.includes("/")) user.exec.command = resolvePath(user.exec.command, userSource.folder);
  }
  const userName = context.user || "anonymous";
  const standalone = {
    apiVersion: "v1",
    kind: "Config",
    "current-context": contextName,
    contexts: [{ name: contextName, context: { ...context, user: userName } }],
    clusters: [{ name: context.cluster, cluster }],
    users: [{ name: userName, user }],
  };
  return { server: cluster.server, cluster, user, text: stringify(standalone, { lineWidth: 0, version: "1.1" }) };
}

function givenSources(value: string, folder: string): Source[] {
  const trimmed = value.trim();
  if (!trimmed) throw refusal("is empty; expected a kubeconfig's content or path");
  if (/^\{|\n|: /.test(trimmed)) return [parseSource(value.replace(/^\uFEFF/, ""), folder)];
  const whole = resolvePath(trimmed, folder);
  const paths = existsSync(whole) ? [whole] : existingPaths(trimmed, folder);
  if (paths.length > 0) return paths.map(readSource);
  // What is not a path may be a credential, such as a kubeconfig in base64.
  const shown = trimmed.length < 200 && /^[~./\\]|\.(ya?ml|json|conf)$/.test(trimmed) ? ` ${trimmed}` : " of that name";
  throw refusal(`there is no file${shown}, and the value is not YAML or JSON`);
}

function defaultSources(): Source[] {
  const wanted = process.env.KUBECONFIG || "~/.kube/config";
  const paths = existingPaths(wanted);
  if (paths.length > 0) return paths.map(readSource);
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = "443" } = process.env;
  const folder = "/var/run/secrets/kubernetes.io/serviceaccount";
  if (!host || !existsSync(folder)) throw refusal(`is not set, and there is no file at ${wanted}`);
  const server = `https://${host.includes(":") ? `[${host}]` : host}:${port}`;
  const name = "in-cluster";
  return [
    {
      folder,
      "current-context": name,
      contexts: [{ name, context: { cluster: name, user: name } }],
      clusters: [{ name, cluster: { server, "certificate-authority": "ca.crt" } }],
      users: [{ name, user: { tokenFile: "token" } }],
    },
  ];
}

function existingPaths(list: string, folder?: string): string[] {
  return list
    .split(delimiter)
    .filter(Boolean)
    .map((path) => resolvePath(path, folder))
    .filter(existsSync);
}

function readSource(path: string): Source {
  return parseSource(reading(path, readTextFile), dirname(path));
}

function reading<T>(path: string, read: (path: string) => T): T {
  try {
    return read(path);
  } catch (error) {
    throw refusal(`cannot read ${path} (${(error as NodeJS.ErrnoException).code})`);
  }
}

function parseSource(content: string, folder: string): Source {
  const document = parseDocument(content.replace(/\r\n?/g, "\n"), { merge: true, uniqueKeys: false });
  // The parser's own message quotes the line, which may hold a credential.
  const error = document.errors[0];
  if (error) throw refusal(`is not valid YAML or JSON at line ${error.linePos?.[0].line ?? 1} (${error.code})`);
  const value: unknown = document.toJS() ?? {};
  const [failure] = checkInputs(kubeconfigFile, value);
  if (failure) throw refusal(`is not a kubeconfig: ${failure.property} ${failure.reason}`);
  return { ...kubeconfigFile.parse(value), folder };
}

function inlineFiles(entry: Record<string, unknown>, keys: string[], folder: string): void {
  for (const key of keys) {
    const path = entry[key];
    if (typeof path === "string" && path) {
      entry[`${key}-data`] ||= reading(resolvePath(path, folder), (file) => readFileSync(file, "base64"));
    }
    delete entry[key];
  }
}
