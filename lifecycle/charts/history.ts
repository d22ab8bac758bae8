import type { V1Secret } from "@kubernetes/client-node";
import { gunzipSync, gzipSync } from "node:zlib";
import type { KubeApi, Selection } from "../../kube/api.js";
import { type KubeObject, refOf, Secrets } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { objectsOf } from "./manifest.js";

export interface ReleaseName {
  name: string;
  namespace: string;
}

/** The parts of Helm's record of a revision that are read here. Helm 3 and 4 store the same. */
export interface ReleaseRecord {
  info: { status: string; description?: string };
  chart: { metadata: { name: string; version: string; appVersion?: string } };
  config?: Record<string, unknown>;
  manifest?: string;
  hooks?: { manifest: string }[];
}

/** One revision of a release, from the Secret in which Helm keeps it. */
export class Revision {
  readonly labels: Record<string, string>;
  readonly number: number;
  readonly status: string;
  private decoded?: ReleaseRecord;
  private parsed?: KubeObject[];

  constructor(readonly secret: V1Secret) {
    this.labels = secret.metadata?.labels ?? {};
    this.number = Number(this.labels.version);
    this.status = this.labels.status ?? "unknown";
  }

  get isPending(): boolean {
    return this.status.startsWith("pending-");
  }

  get record(): ReleaseRecord {
    if (this.decoded) return this.decoded;
    const bytes = Buffer.from(Buffer.from(this.secret.data?.release ?? "", "base64").toString(), "base64");
    return (this.decoded = JSON.parse((bytes[0] === 0x1f ? gunzipSync(bytes) : bytes).toString()) as ReleaseRecord);
  }

  get objects(): KubeObject[] {
    return (this.parsed ??= objectsOf(this.record.manifest));
  }

  get hooks(): KubeObject[] {
    return (this.record.hooks ?? []).flatMap(({ manifest }) => objectsOf(manifest));
  }
}

/** Newest first. */
export type History = Revision[];

export function selectionOf({ name, namespace }: ReleaseName): Selection {
  return { namespace, labelSelector: `owner=helm,name=${name}` };
}

export function historyOf(secrets: V1Secret[]): History {
  return secrets.map((secret) => new Revision(secret)).sort((a, b) => b.number - a.number);
}

export async function readHistory(api: KubeApi, release: ReleaseName): Promise<History> {
  return historyOf((await api.list(Secrets, selectionOf(release))).items);
}

/** "false" until the waiting is over. Helm calls a revision deployed before Muster's own part of that begins. */
export const READY_LABEL = "muster/ready";

/** A failed rollback marks the failed revision before it as superseded, as if it had once been good. */
export function lastGood(history: History): Revision | undefined {
  return (
    history.find(({ status }) => status === "deployed") ??
    history.find(({ status, labels }) => status === "superseded" && labels[READY_LABEL] !== "false")
  );
}

/** A description, unlike a label, is not inherited by the next revision, so it shows which ones were made by hand. */
export const descriptionFor = (fingerprint: string) => `Muster ${fingerprint}`;

/** What a revision was made from, if Muster made it or the one that it went back to. */
export function fingerprintOf(revision: Revision | undefined, history: History): string | undefined {
  if (!revision) return undefined;
  const description = revision.record.info.description ?? "";
  const target = Number(/^Rollback to (\d+)$/.exec(description)?.[1]);
  const origin = history.find(({ number }) => number === target && number < revision.number);
  return origin ? fingerprintOf(origin, history) : /^Muster (\w+)$/.exec(description)?.[1];
}

/** Changes Helm's record of a revision. It fails if something has written to it since it was read. */
export async function amend(
  api: KubeApi,
  { record, secret }: Revision,
  changes: Partial<ReleaseRecord>,
): Promise<Revision> {
  const amended = { ...record, ...changes };
  const release = Buffer.from(gzipSync(JSON.stringify(amended)).toString("base64")).toString("base64");
  const metadata = { resourceVersion: secret.metadata?.resourceVersion, labels: { status: amended.info.status } };
  return new Revision(await api.patch(Secrets, refOf(secret), { metadata, data: { release } }));
}

/** Unlocks a release that no Helm is working on any more. */
export async function markFailed(api: KubeApi, revision: Revision): Promise<void> {
  const info = { ...revision.record.info, status: "failed", description: `Abandoned while ${revision.status}` };
  await amend(api, revision, { info });
}

/** Labels every revision, since a rollback copies the labels of its target. `null` removes a label. */
export async function labelHistory(
  api: KubeApi,
  history: History,
  labels: Record<string, string | null>,
): Promise<void> {
  for (const revision of history) {
    if (Object.entries(labels).every(([key, value]) => (revision.labels[key] ?? null) === value)) continue;
    await api.patch(Secrets, refOf(revision.secret), { metadata: { labels } }).catch(ignoring(404));
  }
}

/** Oldest first, so that the revision that says "uninstalled" is the last to go. */
export async function purge(api: KubeApi, history: History): Promise<void> {
  for (const { secret } of history.toReversed()) await api.delete(Secrets, refOf(secret));
}
