import { parse } from "yaml";
import { InputError } from "../../../inputs/parse.js";
import type { KubeObject } from "../../../kube/kinds.js";
import type { Log } from "../../../support/log.js";
import { learnValues, render, showChart } from "../commands.js";
import { withOwnedClaims } from "../dependents.js";
import { refusalToDrop } from "../dropped.js";
import { HelmError, helmMajorVersion } from "../helm.js";
import { fingerprintOf, type History, lastGood, READY_LABEL, type Revision } from "../history.js";
import {
  findLive,
  holdsData,
  hookEventsOf,
  identityOf,
  isHook,
  objectsMissingFrom,
  objectsOf,
  resourcePolicyOf,
  titleOf,
} from "../manifest.js";
import { labelOf, type ReleaseSpec, SEQUENCE_LABEL, type Session, type WantedRelease } from "../release.js";
import { findSpared } from "../spared.js";
import { isTakenOver } from "../takenOver.js";
import { inlineValues, mergeValues, type Path, type Values } from "../values.js";
import { listDeletions, warnOfDataLoss } from "./deletions.js";
import { type Disclose, disclosureOf, type Side } from "./disclosure.js";
import { fieldChanges } from "./fieldChanges.js";
import { cut, formatChange, indent } from "./format.js";

const MOST_VALUES = 30;
const MOST_OBJECTS = 50;
const MOST_FIELDS = 15;

/** Errors that no change to the cluster could cure. */
const BROKEN_ANYWHERE =
  /parse error|failed to parse|cannot (load|unmarshal)|specifications of the schema|missing in charts|Chart\.yaml|validation:/;

export interface Setting {
  /** Absent while the cluster is not known. */
  session?: Session;
  history: History;
  /** As it was last applied, if Pulumi's state has the release. */
  applied?: ReleaseSpec;
  log: Log;
  signal: AbortSignal;
}

/**
 * Logs what deploying would change, and resolves with the objects to deploy, if there are any and they are known. A
 * chart that cannot be rendered is an `InputError`.
 */
export async function previewRelease(wanted: WantedRelease, setting: Setting): Promise<KubeObject[] | undefined> {
  const { session, history, log, signal } = setting;
  const { spec } = wanted;
  if (await wanted.isDeployedIn(history)) {
    for (const { property, reason } of wanted.unreadable) log.warn(`${labelOf(spec)}: ${property}: ${reason}`);
    return undefined;
  }
  learnValues(wanted.redactor, history);
  const { current, isUndone } = await startingPointOf(wanted, history);
  const flag = current ? "--is-upgrade" : "--include-crds";
  const rendered = await renderForPreview(wanted, session, flag, signal);
  const verb = isUndone ? "rollback" : current ? "upgrade" : "install";
  const headline = await headlineOf(wanted, verb, current, setting);

  const before = sideOf(current, setting);
  const after = {
    values: mergeValues(wanted.values, await helmMajorVersion(signal)),
    objects: typeof rendered === "string" ? [] : rendered,
    secretPaths: secretValuesOf(spec) ?? [],
  };
  if (typeof rendered === "string") {
    // Without the objects, there is no telling which values end up in a Secret.
    const lines = [...listValues(before, after), `Its objects are not known yet: ${rendered}`];
    log.info([headline, ...indent(lines)].join("\n"));
    return undefined;
  }
  const renderWith = async (values: Values) =>
    objectsOf(await render(wanted, session, [flag], signal, [inlineValues(values)]));
  const disclose = spec.showValues ? await disclosureOf(before, after, spec.namespace, renderWith) : undefined;
  const objects = rendered.filter((object) => !isHook(object));
  const changed = listObjects(current?.objects ?? [], objects, spec.namespace, disclose);
  const hooks = rendered.filter((object) => hookEventsOf(object).some((each) => each.endsWith(`-${verb}`)));
  const dropped = [...objectsMissingFrom(objects, current?.objects ?? [], spec.namespace), ...hooks.filter(losesData)];
  const deleted = session ? await findDeleted(session, dropped, spec, isUndone ? current : undefined) : [];
  const lines = [
    ...listDeletions(deleted),
    ...(deleted.length + changed.length > 0 ? changed : ["no object changes"]),
    ...cut(hooks, MOST_OBJECTS, "hook", (hook) => [`hook ${titleOf(hook)}`]),
    ...listValues(before, after, disclose),
  ];
  log.info([headline, ...indent(lines)].join("\n"));
  const refusal =
    session && current && !isUndone && (await refusalToDrop(session.api, wanted, history, current, objects));
  if (refusal) log.warn(`${labelOf(spec)}: the upgrade will be refused, since ${refusal}`);
  else warnOfDataLoss(log, spec, deleted);
  return objects;
}

/** The revision that the change starts from. A failed one is undone if the last good one is what is wanted. */
async function startingPointOf(wanted: WantedRelease, history: History) {
  const [latest] = history;
  if (!latest || latest.status === "uninstalled") return {};
  if (latest.status === "uninstalling") return { current: latest };
  const good = lastGood(history) ?? latest;
  const isUndone = good !== latest && fingerprintOf(good, history) === (await wanted.fingerprint());
  return { current: isUndone ? latest : good, isUndone };
}

async function headlineOf(
  wanted: WantedRelease,
  verb: string,
  current: Revision | undefined,
  setting: Setting,
): Promise<string> {
  const { session, history, signal } = setting;
  const text = await showChart(wanted, "chart", signal).catch(() => "{}");
  const { name = "", version = "" } = parse(text, { schema: "failsafe" }) as { name?: string; version?: string };
  const old = current?.record.chart.metadata ?? { name, version };
  const from =
    old.name !== name
      ? `${old.name} ${old.version} → ${name}`
      : old.version !== version
        ? `${name} ${old.version} →`
        : name;
  const action = session ? verb : "install or upgrade, once the cluster is known";
  const headline = `${labelOf(wanted.spec)}: ${action}, chart ${from} ${version}`.trim();
  const [latest] = history;
  if (!current || !latest) return headline;
  if (latest.status !== "deployed") return `${headline}, after revision ${latest.number} (${latest.status})`;
  return fingerprintOf(latest, history) ? headline : `${headline}, since revision ${latest.number} was made by hand`;
}

function secretValuesOf({ secretPaths }: ReleaseSpec): Path[] | undefined {
  return secretPaths?.filter(([input]) => input === "values").map((path) => path.slice(1));
}

function sideOf(current: Revision | undefined, { applied, history }: Setting): Side {
  if (!current) return { values: {}, objects: [], secretPaths: [] };
  // No Pulumi secret has fed a release that Muster never had.
  const unrecorded = current.labels[SEQUENCE_LABEL] ? undefined : [];
  const secretPaths = applied && isAsApplied(current, history) ? secretValuesOf(applied) : unrecorded;
  return { values: current.record.config ?? {}, objects: [...current.objects, ...current.hooks], secretPaths };
}

/** The state tells of the last run that finished. One that was cut short, or an older one, may have had other secrets. */
function isAsApplied(revision: Revision, history: History): boolean {
  const finished = history.filter(({ labels }) => labels[READY_LABEL] !== "false");
  const applied = finished.map((each) => fingerprintOf(each, [])).find(Boolean);
  return finished.includes(revision) && (fingerprintOf(revision, history) ?? applied) === applied;
}

/** Helm deletes a hook's object before it makes it again, unless it is a CRD or its policy says otherwise. */
function losesData(hook: KubeObject): boolean {
  const policy = hook.metadata?.annotations?.["helm.sh/hook-delete-policy"] ?? "before-hook-creation";
  return holdsData(hook) && hook.kind !== "CustomResourceDefinition" && policy.includes("before-hook-creation");
}

/** An upgrade goes by the resource policy that an object has in the cluster, not in the chart. A hook has none. */
async function findDeleted({ api }: Session, dropped: KubeObject[], release: ReleaseSpec, undone?: Revision) {
  const found = await findLive(api, dropped, release.namespace);
  const spared = undone ? await findSpared(api, found, undone) : [];
  const deleted = found.filter(
    ({ object, live }) =>
      isHook(object) || (resourcePolicyOf(live) !== "keep" && !isTakenOver(live, release) && !spared.includes(object)),
  );
  return withOwnedClaims(api, deleted);
}

function listObjects(olds: KubeObject[], news: KubeObject[], namespace: string, disclose?: Disclose): string[] {
  const before = new Map(olds.map((object) => [identityOf(object, namespace), object]));
  const changed = news.flatMap((object) => {
    const old = before.get(identityOf(object, namespace));
    const changes = old ? fieldChanges(old, object, true) : [];
    return changes.length > 0 ? [{ object, changes }] : [];
  });
  return [
    ...cut(changed, MOST_OBJECTS, "changed object", ({ object, changes }) => {
      const fields = cut(changes, MOST_FIELDS, "field", (change) => formatChange(change, disclose?.(change, object)));
      return [`~ ${titleOf(object)}`, ...indent(fields, 4)];
    }),
    ...cut(objectsMissingFrom(olds, news, namespace), MOST_OBJECTS, "new object", (object) => [`+ ${titleOf(object)}`]),
  ];
}

function listValues(before: Side, after: Side, disclose?: Disclose): string[] {
  const changes = fieldChanges(before.values, after.values, false);
  const lines = cut(changes, MOST_VALUES, "value", (change) => formatChange(change, disclose?.(change)));
  return lines.length > 0 ? ["values", ...indent(lines, 4)] : [];
}

/** The objects, or why they cannot be known before the charts ahead of this one are installed. */
async function renderForPreview(
  wanted: WantedRelease,
  session: Session | undefined,
  flag: string,
  signal: AbortSignal,
): Promise<KubeObject[] | string> {
  try {
    return objectsOf(await render(wanted, session, [flag], signal));
  } catch (error) {
    if (!(error instanceof HelmError)) throw error;
    const { message } = error;
    if (error.find(/requires kubeVersion/)) return message;
    if (!error.find(BROKEN_ANYWHERE) && (await wanted.chart.consultsCluster())) return message;
    throw new InputError([{ property: "chart", reason: `${labelOf(wanted.spec)} cannot be rendered: ${message}` }]);
  }
}
