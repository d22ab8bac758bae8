import { checkInputs, hasUnknowns, type InputFailure } from "../../inputs/parse.js";
import { isTransient } from "../../kube/transport.js";
import { helmMajorVersion } from "../../lifecycle/charts/helm.js";
import { readHistory } from "../../lifecycle/charts/history.js";
import { previewDropped, previewUninstall } from "../../lifecycle/charts/preview/deletions.js";
import { previewRelease } from "../../lifecycle/charts/preview/preview.js";
import { checkClaim, labelOf, SEQUENCE_LABEL, sequenceOf } from "../../lifecycle/charts/release.js";
import type { Connection } from "../clusterIdentity.js";
import type { Operation, Properties } from "../handler.js";
import { withPresentAccess } from "./access.js";
import { noteDeployed } from "./lastCheck.js";
import { claimOf, withRelease } from "./scope.js";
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
  await helmMajorVersion(operation.signal);
  const { kubeconfig, context, chartNames, ...own } = inputs;
  const preview = async (connection?: Connection) => {
    if (connection && Array.isArray(chartNames) && !hasUnknowns(own.bootstrap)) {
      // The bundled chart's release has a name of its own, and under its old one it is previewed as replaced.
      const bundled = own.bootstrap ? [own, olds ?? own].map((each) => specOf(each).name) : [];
      await previewDropped(connection, sequenceOf(operation.componentUrn), [...chartNames.map(String), ...bundled]);
    }
    if (hasUnknowns(own)) return checkKnownParts(own, operation);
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
    const claim = claimOf(operation, "", false);
    const isMoving = applied && labelOf(applied) !== labelOf(wanted.spec);
    if (!applied || isMoving) checkClaim(wanted.spec, history, claim);
    const holder = history[0]?.labels[SEQUENCE_LABEL];
    if (!applied && holder && holder !== claim.sequence && history[0]?.status !== "uninstalled") {
      log.info(`${labelOf(wanted.spec)}: adopt from another ChartSequence, which then does not uninstall it`);
    }
    const [old] = isMoving ? await readHistory(connection.api, applied) : [];
    if (applied && old?.labels[SEQUENCE_LABEL] === claim.sequence) {
      await previewUninstall({ api: connection.api, log }, applied, old, `${labelOf(wanted.spec)} replaces it`);
    }
    const session = { ...connection, log, redactor: wanted.redactor };
    await previewRelease(wanted, { session, history, applied: isMoving ? undefined : applied, log, signal });
    return (await wanted.isDeployedIn(history)) ? history : undefined;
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
