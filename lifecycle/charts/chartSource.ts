import { createHash } from "node:crypto";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, renameSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { gunzipSync } from "node:zlib";
import { resolvePath } from "../../inputs/fields.js";
import { InputError } from "../../inputs/parse.js";
import { chartFiles } from "./chartFolder.js";
import { HelmError } from "./helm.js";
import { type ChartReference, pull } from "./pull.js";
import type { Redactor } from "./redaction.js";

const EXACT_VERSION = /^v?\d+\.\d+\.\d+([-+][\w.+-]+)?$/;
const NAME_IN_ADDED_REPOSITORY = /^\w[\w.-]*\/[\w.-]+$/;
const TOKEN_IN_URL = "holds a user name or a query; if that is a token, put it in credentials";

const refusal = (property: string, reason: string) => new InputError([{ property, reason }]);

/** A chart as a folder or archive on this machine, fetched at most once and only when needed. */
export class ChartSource {
  private readonly localPath?: string;
  private scratch?: string;
  private fetched?: Promise<string>;
  private fetchedAs?: string;

  constructor(
    private readonly reference: ChartReference,
    private readonly signal: AbortSignal,
    private readonly redactor: Redactor,
  ) {
    this.localPath = localPathOf(reference);
  }

  async path(): Promise<string> {
    return this.localPath ?? (this.fetched ??= this.fetch());
  }

  /** Changes when the chart does. A published version is taken never to change, so it is not fetched for this. */
  async identity(): Promise<unknown> {
    const { chart, repository, version = "" } = this.reference;
    if (!this.localPath && EXACT_VERSION.test(version)) return [chart, repository, version];
    const hash = createHash("sha256");
    for (const [name, content] of contentsOf(await this.path(), this.fetchedAs))
      hash.update(`${name}\0${content.length}\0`).update(content);
    return hash.digest("hex");
  }

  /** Whether a template may ask what the cluster holds, and so fail until something else is installed. */
  async consultsCluster(): Promise<boolean> {
    for (const [name, content] of contentsOf(await this.path())) {
      const text = (name.endsWith(".tgz") ? gunzipSync(content) : content).toString("latin1");
      if (/\.Capabilities\b|\blookup\s+["$.(]/.test(text)) return true;
    }
    return false;
  }

  close(): void {
    if (this.scratch) rmSync(this.scratch, { recursive: true, force: true });
  }

  private async fetch(): Promise<string> {
    const scratch = (this.scratch = mkdtempSync(join(tmpdir(), "muster-chart-")));
    const [destination, cache] = [join(scratch, "chart"), join(scratch, "cache")];
    mkdirSync(destination);
    const { chart, repository, version } = this.reference;
    try {
      await pull(this.reference, destination, cache, this.signal);
    } catch (error) {
      if (!(error instanceof HelmError)) throw error;
      const cause = this.redactor.withoutValues(error.message);
      const what = [chart, version, repository && `from ${repository}`].filter(Boolean).join(" ");
      const noPath = repository || chart.includes("://") ? "" : `there is no ${resolvePath(chart)}, and Helm `;
      throw refusal("chart", `${noPath}cannot fetch ${what}: ${cause}`);
    } finally {
      // It holds the chart's URL, which may hold a token.
      rmSync(cache, { recursive: true, force: true });
    }
    // Helm names the file after the end of its URL, which may be a token, and the path becomes an argument.
    this.fetchedAs = readdirSync(destination)[0] ?? "";
    const archive = join(scratch, "chart.tgz");
    renameSync(join(destination, this.fetchedAs), archive);
    return archive;
  }
}

function localPathOf({ chart, repository, ...remoteOnly }: ChartReference): string | undefined {
  // These errors quote no URL: a token can be hidden only in one that is well formed.
  for (const [key, url] of Object.entries({ chart, repository })) {
    if (/^oci:\/\/([^/]*@|.*\?)/.test(url ?? "")) throw refusal(key, TOKEN_IN_URL);
  }
  if (repository && !URL.canParse(repository.replace(/^oci/, "https"))) {
    throw refusal("repository", "is not a valid URL. If it holds a password, put that in credentials");
  }
  if (chart.includes("://")) {
    if (!/^(https?|oci):\/\/[^/]/.test(chart) || !URL.canParse(chart.replace(/^oci/, "https"))) {
      throw refusal("chart", "expected a path, a name, or a URL that starts with https://, http:// or oci://");
    }
    if (repository) throw refusal("repository", "contradicts chart, which is a URL already");
    return undefined;
  }
  if (repository) {
    if (/^[./~]/.test(chart)) throw refusal("repository", "contradicts chart, which is a path");
    if (chart.includes("?")) throw refusal("chart", TOKEN_IN_URL);
    return undefined;
  }
  const path = resolvePath(chart);
  if (!existsSync(path)) {
    if (NAME_IN_ADDED_REPOSITORY.test(chart)) return undefined;
    if (/\?|[^/]@/.test(chart))
      throw refusal("chart", "is no folder or archive. A URL starts with https:// or http://");
    throw refusal("chart", `there is no folder or archive ${path}. For a chart from a repository, set repository`);
  }
  if (statSync(path).isDirectory() && !existsSync(join(path, "Chart.yaml"))) {
    throw refusal("chart", `${path} has no Chart.yaml`);
  }
  for (const key of ["version", "credentials", "caFile", "plainHttp"] as const) {
    if (remoteOnly[key] !== undefined) throw refusal(key, `is for a chart that is fetched, and ${path} is local`);
  }
  return path;
}

function* contentsOf(path: string, archiveName = basename(path)): Generator<[string, Buffer]> {
  if (!statSync(path).isDirectory()) yield [archiveName.replace(/\.tar\.gz$/, ".tgz"), readFileSync(path)];
  else for (const name of chartFiles(path)) yield [name, readFileSync(join(path, name))];
}
