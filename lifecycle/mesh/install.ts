import type { V1CustomResourceDefinition } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import { InputError } from "../../inputs/parse.js";
import { withDeadline } from "../../support/clock.js";
import type { KubeApi } from "../../kube/api.js";
import { Informer } from "../../kube/informer.js";
import { defineKind, nameOf, Namespaces, refOf, uidOf } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import type { Log } from "../../support/log.js";
import { optionsHaveDrifted, writeOptions } from "./options.js";
import {
  automaticRevision,
  type ControlPlaneRevision,
  driftOf,
  holderOf,
  listRevisions,
  managedFields,
  MESH_NAMESPACE,
  type MeshSpec,
  revisionNameOf,
  Revisions,
  stallOf,
  troubleOf,
} from "./revision.js";
import { HOW_TO_LEAVE, howToMoveTo, whyInUse } from "./usage.js";

const Definitions = defineKind<V1CustomResourceDefinition>("apiextensions.k8s.io/v1", "CustomResourceDefinition");
const DEFINITION = "controlplanerevisions.mesh.cloud.google.com";
const OTHER_PROJECT =
  "A fleet in another project needs roles/anthosservicemesh.serviceAgent for its mesh service agent on the cluster's project, and on a shared VPC's.";

export interface MeshRun {
  api: KubeApi;
  log: Log;
  mesh: MeshSpec;
  holder: string;
}

/** Says what is being waited for: on the component's row now, and in the error should the time run out. */
type Waiting = (what: string, remedy: string) => void;

/** Resolves with the name of the revision, once it is Reconciled. */
export function installMesh(run: MeshRun, previousName?: string): Promise<string> {
  return withTimeout(run, "The mesh is not ready", async (run, waiting) => {
    const { api, mesh, holder } = run;
    const isOurs = mesh.mode === "revision";
    if (isOurs) await ensureNamespace(run).then(() => writeOptions(api, mesh));
    await untilDefined(api, waiting);
    const revisions = await new Informer(api, Revisions, { namespace: MESH_NAMESPACE }).start();
    if (!isOurs)
      return untilReconciled(run, revisions, waiting, () => automaticRevision(revisions.all(), previousName));

    const written = await writeRevision(run, revisions, waiting);
    const name = await untilReconciled(run, revisions, waiting, () =>
      // The watch may not have caught up with the write.
      revisions.all().find((entry) => uidOf(entry) === uidOf(written) && generationOf(entry) >= generationOf(written)),
    );
    const outdated = revisions.all().filter((entry) => holderOf(entry) === holder && nameOf(entry) !== name);
    await deleteRevisions(api, await unusedOf(run, outdated), waiting);
    return name;
  });
}

/**
 * Removes the revisions that `holder` has, and its settings once no revision is left to read them. Only a destroy goes
 * on while a revision is in use. `ifDestroy` ends the refusal of a run that may be one.
 */
export function removeMesh(run: MeshRun, isDestroy: boolean, ifDestroy: string): Promise<void> {
  return withTimeout(run, "The mesh is not removed", async ({ api, log, holder }, waiting) => {
    const all = await listRevisions(api);
    const held = all.filter((entry) => holderOf(entry) === holder);
    const successor = all.find((entry) => !held.includes(entry) && !entry.metadata?.deletionTimestamp);
    for (const name of held.map(nameOf)) {
      const reason = await whyInUse(api, name);
      if (!reason) continue;
      if (!isDestroy) {
        const remedy = successor ? howToMoveTo(nameOf(successor)) : HOW_TO_LEAVE;
        throw new Error(
          `Revision ${name} was not deleted, since ${reason}. ${remedy} Then run again. To delete it regardless, ` +
            `run kubectl -n ${MESH_NAMESPACE} delete controlplanerevision ${name} first.${ifDestroy}`,
        );
      }
      log.warn(`Revision ${name} is deleted although ${reason}.`);
    }
    await deleteRevisions(api, held, waiting);
    if ((await listRevisions(api)).length === 0) await writeOptions(api, undefined);
  });
}

/** What a run would have to correct. */
export async function findDrift(run: MeshRun, knownName?: string): Promise<string[]> {
  const { api, mesh, holder } = run;
  const revisions = await listRevisions(api);
  const isOurs = mesh.mode === "revision";
  const name = revisionNameOf(mesh);
  const revision = isOurs ? revisions.find((entry) => nameOf(entry) === name) : automaticRevision(revisions, knownName);
  const drift = [revision ? troubleOf(revision) : `there is no ControlPlaneRevision${isOurs ? ` ${name}` : ""}`];
  if (revision && nameOf(revision) !== knownName) drift.push(`the revision is now ${nameOf(revision)}`);
  if (isOurs) {
    const fields = revision ? driftOf(revision, mesh, holder) : [];
    if (fields.length > 0) drift.push(`${name} differs in ${fields.join(", ")}`);
    if (await optionsHaveDrifted(api, mesh)) drift.push("asm-options differs");
    const outdated = revisions.filter((entry) => holderOf(entry) === holder && entry !== revision);
    const unused = await unusedOf(run, outdated);
    drift.push(...unused.map((entry) => `${nameOf(entry)} will be deleted once ${name} is Reconciled`));
  }
  return drift.filter((entry) => entry !== undefined);
}

/** Warns of each outdated revision that has to stay. */
async function unusedOf(
  { api, log, mesh }: MeshRun,
  outdated: ControlPlaneRevision[],
): Promise<ControlPlaneRevision[]> {
  const remedy = `${howToMoveTo(revisionNameOf(mesh))} The next run then deletes it.`;
  const unused: ControlPlaneRevision[] = [];
  for (const revision of outdated) {
    const reason = await whyInUse(api, nameOf(revision));
    if (reason) log.warn(`Revision ${nameOf(revision)} stays, since ${reason}. ${remedy}`);
    else unused.push(revision);
  }
  return unused;
}

const generationOf = ({ metadata }: ControlPlaneRevision) => metadata?.generation ?? 0;

function withTimeout<T>(
  run: MeshRun,
  failure: string,
  work: (run: MeshRun, waiting: Waiting) => Promise<T>,
): Promise<T> {
  let cause = "the API server has not answered.";
  const waiting: Waiting = (what, remedy) => {
    if (!cause.startsWith(`${what}.`)) run.log.progress(`Waiting: ${what}`);
    cause = `${what}. ${remedy}`;
  };
  const timedOut = () => new Error(`${failure} after ${formatDuration(run.mesh.timeout)}: ${cause}`);
  const done = new AbortController();
  return withDeadline(run.api.options, run.mesh.timeout, timedOut, (signal) =>
    work({ ...run, api: run.api.with({ signal: AbortSignal.any([signal, done.signal]) }) }, waiting),
  ).finally(() => done.abort());
}

async function ensureNamespace({ api, mesh }: MeshRun): Promise<void> {
  if (await api.get(Namespaces, { name: MESH_NAMESPACE })) return;
  if (mesh.createNamespace === false) {
    throw new InputError([
      { property: "createNamespace", reason: `is false, and there is no namespace ${MESH_NAMESPACE}` },
    ]);
  }
  await api.create(Namespaces, { metadata: { name: MESH_NAMESPACE } }).catch(ignoring(409));
}

async function untilDefined(api: KubeApi, waiting: Waiting): Promise<void> {
  const definitions = await new Informer(api, Definitions, { fieldSelector: `metadata.name=${DEFINITION}` }).start();
  waiting(
    `Google has not installed the CRD ${DEFINITION}`,
    `Check that mesh.googleapis.com is enabled, and that the cluster is in a fleet that has the servicemesh feature. ${OTHER_PROJECT}`,
  );
  await definitions.until(
    () =>
      definitions
        .get(DEFINITION)
        ?.status?.conditions?.some(({ type, status }) => type === "Established" && status === "True"),
    api.options.signal,
  );
}

async function writeRevision(
  { api, mesh, holder }: MeshRun,
  revisions: Informer<ControlPlaneRevision>,
  waiting: Waiting,
): Promise<ControlPlaneRevision> {
  const ref = { name: revisionNameOf(mesh), namespace: MESH_NAMESPACE };
  waiting(`an earlier ${ref.name} is still being deleted`, "Check its finalizers.");
  await revisions.until(
    () => !revisions.get(`${ref.namespace}/${ref.name}`)?.metadata?.deletionTimestamp,
    api.options.signal,
  );

  const { labels, annotations, spec } = managedFields(mesh, holder);
  const entries = Object.entries(labels);
  const present = Object.fromEntries(entries.flatMap(([key, value]) => (value ? [[key, value] as const] : [])));
  const metadata = { ...ref, annotations, labels: { ...present, "app.kubernetes.io/created-by": "muster" } };
  const patch = {
    metadata: { annotations, labels: Object.fromEntries(entries.map(([key, value]) => [key, value ?? null])) },
    spec,
  };
  return (await api.create(Revisions, { metadata, spec }).catch(ignoring(409))) ?? api.patch(Revisions, ref, patch);
}

function untilReconciled(
  { api, log }: MeshRun,
  revisions: Informer<ControlPlaneRevision>,
  waiting: Waiting,
  pick: () => ControlPlaneRevision | undefined,
): Promise<string> {
  const remedy = `See \`gcloud container fleet mesh describe\`, then run again. ${OTHER_PROJECT}`;
  let lastStall: string | undefined;
  return revisions.until(() => {
    const revision = pick();
    const trouble = revision ? troubleOf(revision) : `there is no ControlPlaneRevision in ${MESH_NAMESPACE}`;
    if (!trouble) return revision && nameOf(revision);
    // A stall may clear by itself, so it is shown and the wait goes on.
    const stall = revision && stallOf(revision);
    if (stall && stall !== lastStall) log.warn((lastStall = stall));
    waiting(trouble, lastStall && !stall ? `Earlier, ${lastStall}. ${remedy}` : remedy);
    return undefined;
  }, api.options.signal);
}

async function deleteRevisions(api: KubeApi, doomed: ControlPlaneRevision[], waiting: Waiting): Promise<void> {
  if (doomed.length === 0) return;
  const revisions = await new Informer(api, Revisions, { namespace: MESH_NAMESPACE }).start();
  waiting(`${doomed.map(nameOf).join(", ")} is still being deleted`, "Check its finalizers, then run again.");
  for (const revision of doomed)
    await api.delete(Revisions, refOf(revision), { uid: uidOf(revision) }).catch(ignoring(409));
  const uids = doomed.map(uidOf);
  await revisions.until(() => !revisions.all().some((entry) => uids.includes(uidOf(entry))), api.options.signal);
}
