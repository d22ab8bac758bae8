import { existsSync, readFileSync } from "node:fs";
import { delimiter, dirname } from "node:path";
import { parseDocument, stringify } from "yaml";
import { z } from "zod";
import { resolvePath } from "../inputs/fields.js";
import { checkInputs, InputError } from "../inputs/parse.js";
import { readTextFile } from "../inputs/textFile.js";
import {
  type ClusterEntry,
  clusterEntry,
  contextEntry,
  scalar,
  type UserEntry,
  userEntry,
  writtenCluster,
  writtenUser,
} from "./kubeconfigEntries.js";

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

// Only the entries in use are looked into, since a kubeconfig collects broken ones over the years.
const entries = z.array(z.looseObject({ name: scalar.nullish() }).nullable()).nullish();
const kubeconfigFile = z.looseObject({
  "current-context": scalar.nullish(),
  clusters: entries,
  users: entries,
  contexts: entries,
});
type Source = z.output<typeof kubeconfigFile> & { folder: string; file?: string };

/** One context of a kubeconfig, with the files that it names read in. */
export interface Kubeconfig {
  server: string;
  cluster: ClusterEntry;
  user: UserEntry;
  /** The same as a kubeconfig that stands alone. */
  text: string;
  /** The file that defines a user with an `auth-provider`, where renewed tokens are saved. */
  userFile?: string;
}

const refusal = (reason: string, property = "kubeconfig") => new InputError([{ property, reason }]);

export function loadKubeconfig({ kubeconfig, context: chosen }: ClusterChoice, folder = process.cwd()): Kubeconfig {
  const sources = kubeconfig === undefined ? defaultSources() : givenSources(kubeconfig, folder);
  const names = sources.flatMap((source) => source.contexts ?? []).flatMap((entry) => entry?.name ?? []);
  if (names.length === 0) throw refusal("has no contexts; it is empty, or not a kubeconfig");
  const known = `its contexts are: ${names.join(", ")}`;
  const contextName = chosen || sources.map((source) => source["current-context"]).find(Boolean);
  if (!contextName) throw refusal(`the kubeconfig has no current-context, so choose one; ${known}`, "context");
  const foundContext = findEntry(sources, "context", contextName);
  if (!foundContext) throw refusal(`the kubeconfig has no context "${contextName}"; ${known}`, "context");
  const context = parseEntry(contextEntry, foundContext.value, `context "${contextName}"`);

  const foundCluster = findEntry(sources, "cluster", context.cluster);
  const foundUser = context.user ? findEntry(sources, "user", context.user) : undefined;
  const [clusterLabel, userLabel] = [`cluster "${context.cluster}"`, `user "${context.user}"`];
  const cluster = parseEntry(writtenCluster, foundCluster?.value, clusterLabel);
  const user = parseEntry(writtenUser, foundUser?.value, userLabel);
  if (!foundCluster || !cluster.server) throw refusal(`there is no ${clusterLabel} with a server`);
  if (context.user && !foundUser) throw refusal(`there is no ${userLabel}`);
  const server = cluster.server.includes("://") ? cluster.server : `https://${cluster.server}`;
  if (!/^https?:$/.test(URL.parse(server)?.protocol ?? "")) {
    throw refusal(`the server of ${clusterLabel} is not an http or https URL`);
  }
  cluster.server = server.replace(/\/+$/, "");

  inlineFiles(cluster, ["certificate-authority"], foundCluster.folder);
  if (foundUser) {
    inlineFiles(user, ["client-certificate", "client-key"], foundUser.folder);
    if (user.tokenFile) user.tokenFile = resolvePath(user.tokenFile, foundUser.folder);
    if (user.exec?.command.includes("/")) user.exec.command = resolvePath(user.exec.command, foundUser.folder);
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
  return {
    server: cluster.server,
    cluster: parseEntry(clusterEntry, cluster, clusterLabel),
    user: parseEntry(userEntry, user, userLabel),
    text: stringify(standalone, { lineWidth: 0, version: "1.1" }),
    ...(Boolean(user["auth-provider"]) && { userFile: foundUser?.file }),
  };
}

/** As in kubectl, the first file to define a name wins. */
function findEntry(sources: Source[], kind: "context" | "cluster" | "user", name: string) {
  for (const { folder, file, [`${kind}s` as const]: named } of sources) {
    const entry = named?.find((candidate) => candidate?.name === name);
    if (entry) return { value: entry[kind], folder, file };
  }
  return undefined;
}

function parseEntry<Schema extends z.ZodType>(schema: Schema, value: unknown, label: string): z.output<Schema> {
  const [failure] = checkInputs(schema, value ?? {});
  if (failure) throw refusal(`in ${label}, ${failure.property || "the entry"}: ${failure.reason}`);
  return schema.parse(value ?? {});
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
  return { ...parseSource(reading(path, readTextFile), dirname(path)), file: path };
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
  const error = document.errors.find(({ code }) => code !== "MULTIPLE_DOCS");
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
