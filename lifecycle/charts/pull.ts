import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { resolvePath } from "../../inputs/fields.js";
import { type HelmCall, HelmError, runHelm } from "./helm.js";

export interface ChartReference {
  chart: string;
  repository?: string;
  version?: string;
  credentials?: { username: string; password: string };
  caFile?: string;
  plainHttp?: boolean;
}

const REPOSITORY_NAME = "repository";

/** Downloads a chart's archive into `destination`. */
export async function pull(
  reference: ChartReference,
  destination: string,
  cache: string,
  signal: AbortSignal,
): Promise<void> {
  const { chart, repository, version, credentials } = reference;
  const caFile = reference.caFile && resolvePath(reference.caFile);
  const flags = [`--destination=${destination}`];
  const isArchive = /^https?:/.test(chart);
  if (version && !isArchive) flags.push(`--version=${version}`);
  if (caFile) flags.push(`--ca-file=${caFile}`);
  const run = async (name: string, env?: HelmCall["env"], ...more: string[]) =>
    void (await runHelm({ args: ["pull", ...flags, ...more, "--", name], env, signal }));
  const config = (content: object) => ({ label: "credentials", content: JSON.stringify(content) });

  const url = repository ? `${repository.replace(/\/+$/, "")}/${chart}` : chart;
  if (url.startsWith("oci://")) {
    const host = url.split("/")[2] ?? "";
    const auth = credentials && Buffer.from(`${credentials.username}:${credentials.password}`).toString("base64");
    // Docker Hub's logins are filed under an older address.
    const key = /^(registry-1\.)?docker\.io$/.test(host) ? "https://index.docker.io/v1/" : host;
    const env = auth ? { HELM_REGISTRY_CONFIG: config({ auths: { [key]: { auth } } }) } : undefined;
    if (reference.plainHttp) return run(url, env, "--plain-http");
    return run(url, env).catch((error: Error) => {
      const onThisMachine = /^(localhost|127(\.\d+){3}|\[::1\])(:\d+)?$/.test(host);
      if (!onThisMachine || reference.plainHttp === false || !/HTTP response to HTTPS/.test(error.message)) throw error;
      return run(url, env, "--plain-http");
    });
  }
  if (!url.includes("://")) return run(chart);

  // Helm takes a repository's login from its arguments or from its list of repositories, so it gets a list of one.
  const entry = { name: REPOSITORY_NAME, url: repository ?? new URL(chart).origin, caFile, ...credentials };
  const env = { HELM_REPOSITORY_CONFIG: config({ repositories: [entry] }), HELM_REPOSITORY_CACHE: cache };
  const indexFile = join(cache, `${REPOSITORY_NAME}-index.yaml`);
  if (isArchive) {
    // In an index of its own, an archive's URL gets that login, and a token in it stays out of the process list.
    const index = { apiVersion: "v1", entries: { chart: [{ name: "chart", version: "0.0.0", urls: [chart] }] } };
    mkdirSync(cache);
    writeFileSync(indexFile, JSON.stringify(index));
    return run(`${REPOSITORY_NAME}/chart`, env);
  }
  // The cause of a failure is an indented line of Helm's report, and some versions then exit as if all were well.
  const cause = /^\t(.+)/m;
  const report = await runHelm({ args: ["repo", "update"], env, signal }).catch((error: unknown) => {
    throw error instanceof HelmError ? error.reworded(error.find(cause)?.[1] ?? error.message) : error;
  });
  if (!existsSync(indexFile)) throw new HelmError(cause.exec(report)?.[1] ?? "it has no index");
  return run(`${REPOSITORY_NAME}/${chart}`, env);
}
