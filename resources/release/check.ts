import { checkInputs, hasUnknowns, type InputFailure } from "../../inputs/parse.js";
import { isTransient } from "../../kube/transport.js";
import { checkClaim } from "../../lifecycle/charts/claim.js";
import { helmMajorVersion } from "../../lifecycle/charts/helm.js";
import { readHistory, type ReleaseName } from "../../lifecycle/charts/history.js";
import type { Installed } from "../../lifecycle/charts/installed.js";
import { previewDropped, previewUninstall } from "../../lifecycle/charts/preview/deletions.js";
import { warnOfMove } from "../../lifecycle/charts/preview/move.js";
import { previewRelease } from "../../lifecycle/charts/preview/preview.js";
import { labelOf, SEQUENCE_LABEL, sequenceOf } from "../../lifecycle/charts/release.js";
import type { Connection } from "../clusterIdentity.js";
import type { Operation, Properties } from "../handler.js";
import { withPresentAccess } from "./access.js";
import { noteDeployed } from "./lastCheck.js";
import { noteDeclared } from "./move.js";
import { claimOf, withRedaction, withRelease } from "./scope.js";
import { redactorFor } from "./secrets.js";
import { schemaOf, specOf } from "./spec.js";

const PATIENCE_MS = 2000;

/** The plan is told here and not in `diff`, which Pulumi does not call for a new resource. */
export async function checkRelease(
  inputs: Properties,
  operation: Operation,
  olds?: Properties,
): Promise<InputFailure[]> {
  const failures = checkInputs(schemaOf(inputs), inputs);
  if (failures.length > 0) return failures;
  noteDeclared(inputs, operation);
  await helmMajorVersion(operation.signal);
  const { kubeconfig, context, chartNames, ...own } = inputs;
  const preview = async (connection?: Connection) => {
    if (connection && Array.isArray(chartNames) && !hasUnknowns(own.bootstrap)) {
      // The bundled chart's release has a name of its own, and under its old one it is previewed as replaced.
      const bundled = own.bootstrap ? [own, olds ?? own].map((each) => specOf(each).name) : [];
      await previewDropped(connection, sequenceOf(operation.componentUrn), [...chartNames.map(String), ...bundled]);
    }
    if (hasUnknowns(own)) {
      await checkKnownParts(own, operation);
      if (olds && connection) await previewUnknownMove(own, olds, operation, connection);
      return;
    }
    const history = await previewKnown(own, olds, operation, connection);
    if (olds && connection && history) noteDeployed(inputs, { tie: connection.tie, history });
  };
  if (hasUnknowns([kubeconfig, context])) await preview();
  else {
    // The same run may be about to start the cluster.
    await withPresentAccess(inputs, operation, preview, PATIENCE_MS).catch((error: unknown) => {
      if (!isTransient(error)) throw error;
      return preview();
    });
  }
  return [];
}

/** Resolves to the release's history if it is deployed as wanted. */
function previewKnown(inputs: Properties, olds: Properties | undefined, operation: Operation, connection?: Connection) {
  const applied = olds && specOf(olds);
  return withRelease(specOf(inputs), applied, operation, async (wanted, log) => {
    const { signal } = operation;
    if (!connection) return void (await previewRelease(wanted, { history: [], log, signal }));
    const history = await readHistory(connection.api, wanted.spec);
    const claim = claimOf(operation, "");
    const isMoving = applied && labelOf(applied) !== labelOf(wanted.spec);
    if (!applied || isMoving) checkClaim(wanted.spec, history, claim);
    const holder = history[0]?.labels[SEQUENCE_LABEL];
    if (!applied && holder && holder !== claim.sequence && history[0]?.status !== "uninstalled") {
      log.info(`${labelOf(wanted.spec)}: adopt from another ChartSequence, which then does not uninstall it`);
    }
    const session = { ...connection, log, redactor: wanted.redactor };
    const old = applied && (await previewReplaced(session, applied, wanted.spec, operation));
    const objects = await previewRelease(wanted, {
      session,
      history,
      applied: isMoving ? undefined : applied,
      log,
      signal,
    });
    if (old) await warnOfMove(session, old, wanted.spec, objects);
    return (await wanted.isDeployedIn(history)) ? history : undefined;
  });
}

/** Previews the uninstall of a release that gets another name or namespace, and resolves with that release. */
async function previewReplaced(
  { api, log }: Pick<Connection, "api" | "log">,
  { name, namespace }: ReleaseName,
  successor: ReleaseName,
  operation: Operation,
): Promise<Installed | undefined> {
  const old = { name, namespace };
  if (labelOf(old) === labelOf(successor)) return undefined;
  const [latest] = await readHistory(api, old);
  if (latest?.labels[SEQUENCE_LABEL] !== sequenceOf(operation.componentUrn)) return undefined;
  await previewUninstall({ api, log }, old, latest, `${labelOf(successor)} replaces it`);
  return { ...old, latest };
}

/** What the old release loses does not depend on the new one's values. */
function previewUnknownMove(inputs: Properties, olds: Properties, operation: Operation, { api }: Connection) {
  if ("bootstrap" in inputs || hasUnknowns([inputs.name, inputs.namespace])) return Promise.resolve();
  const applied = specOf(olds);
  const successor = specOf({ ...olds, name: inputs.name, namespace: inputs.namespace });
  return withRedaction(redactorFor(applied), operation.log, async (log) => {
    const old = await previewReplaced({ api, log }, applied, successor, operation);
    if (old) await warnOfMove({ api, log }, old, successor);
  });
}

/** A chart cannot be rendered without all its values, but a wrong path shows already. */
async function checkKnownParts(inputs: Properties, operation: Operation): Promise<void> {
  const { name, chart, repository, valuesFiles } = inputs;
  if (chart !== undefined && !hasUnknowns([name, chart, repository, valuesFiles])) {
    await withRelease(specOf({ name, chart, repository, valuesFiles }), undefined, operation, () => Promise.resolve());
  }
  const subject = typeof name === "string" ? name : "bootstrap";
  operation.log.info(`${subject}: its objects depend on inputs that are not known yet`);
}
