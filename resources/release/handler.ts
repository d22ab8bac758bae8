import { randomBytes } from "node:crypto";
import { hasUnknowns } from "../../inputs/parse.js";
import { BACKEND_LABEL, checkClaim, type Claim, HOLDER_LABEL } from "../../lifecycle/charts/claim.js";
import { deployRelease } from "../../lifecycle/charts/deploy.js";
import { type History, readHistory, READY_LABEL, type Revision } from "../../lifecycle/charts/history.js";
import { attemptIn } from "../../lifecycle/charts/lostWorkers.js";
import { labelOf, type ReleaseSpec } from "../../lifecycle/charts/release.js";
import { removeRelease } from "../../lifecycle/charts/removal.js";
import { messageOf } from "../../support/log.js";
import { type Connection, isSameCluster, isShutOut, LOOKING_RETRY_MS, withCluster } from "../clusterIdentity.js";
import { changedInputs, type Operation, PartialFailure, type Properties, type ResourceHandler } from "../handler.js";
import { withAccessToDelete, withPresentAccess } from "./access.js";
import { checkRelease } from "./check.js";
import { NOTES, type ReleaseSummary } from "./inputs.js";
import { takeDeployed } from "./lastCheck.js";
import { guardMove, guardRemoval, isDeclared, warnOfOtherCluster } from "./move.js";
import { claimOf, withRedaction, withRelease } from "./scope.js";
import { redactorFor } from "./secrets.js";
import { specOf } from "./spec.js";

export const handler: ResourceHandler = {
  outputKeys: ["release", "tie", "backend"],

  check: checkRelease,

  async diff(stored, inputs, operation) {
    if (hasUnknowns(inputs)) return { changes: true };
    const [before, spec] = [specOf(stored.inputs), specOf(inputs)];
    const changed = changedInputs(stored.inputs, inputs).filter((key) => !NOTES.includes(key));
    await guardMove(stored, inputs, operation);
    if (labelOf(before) !== labelOf(spec)) {
      return { changes: true, replaces: changed.filter((key) => key === "namespace" || key === "bootstrap") };
    }
    const isHeld = (history: History) => {
      const claim = claimOf(operation, stored);
      checkClaim(spec, history, claim);
      return (
        history[0]?.labels[HOLDER_LABEL] === stored.id &&
        // Both have to learn of a new backend, or a later `up --replace` would look like another stack's create.
        [history[0].labels[BACKEND_LABEL], claim.storedBackend].every((known) => known === (claim.backend ?? known)) &&
        history[0].labels[READY_LABEL] !== "false" &&
        !attemptIn(history) &&
        history[0].number === (stored.outputs.release as ReleaseSummary | undefined)?.revision
      );
    };
    const checked = takeDeployed(inputs);
    if (checked && isSameCluster(stored, inputs, checked.tie)) {
      return { changes: !isHeld(checked.history) || changed.length > 0 };
    }
    const compare = async ({ api, tie }: Connection) => {
      if (!isSameCluster(stored, inputs, tie)) {
        warnOfOtherCluster(stored, tie, operation);
        return { changes: true, replaces: ["kubeconfig"] };
      }
      const history = await readHistory(api, spec);
      const isCurrent =
        isHeld(history) && (await withRelease(spec, before, operation, (wanted) => wanted.isDeployedIn(history)));
      return { changes: changed.length > 0 || !isCurrent };
    };
    return withPresentAccess(inputs, operation, compare, LOOKING_RETRY_MS).catch((error: unknown) => {
      // A refresh diffs too, with the stored inputs and without a check.
      if (isDeclared(inputs, operation) || !isShutOut(error)) throw error;
      return { changes: changed.length > 0 };
    });
  },

  create(inputs, operation) {
    const id = randomBytes(8).toString("hex");
    const spec = specOf(inputs);
    const claim = claimOf(operation, id);
    return withPresentAccess(inputs, operation, async (connection) => {
      try {
        return { id, outputs: await deploy(connection, spec, undefined, operation, claim) };
      } catch (error) {
        // What could not be undone goes into the state, so that a destroy removes it.
        const api = connection.api.with({ signal: AbortSignal.timeout(1000) });
        const history = await readHistory(api, spec).catch(() => []);
        const isOurs = history.length > 0 && history.every((revision) => revision.labels[HOLDER_LABEL] === id);
        throw isOurs ? new PartialFailure(id, outputsOf(connection, spec, history[0], claim.backend), error) : error;
      }
    });
  },

  read(stored, operation) {
    const spec = specOf(stored.inputs);
    const look = async (connection: Connection) => {
      if (!isSameCluster(stored, stored.inputs, connection.tie)) return undefined;
      const [latest] = await readHistory(connection.api, spec);
      return latest && outputsOf(connection, spec, latest, claimOf(operation, stored).storedBackend);
    };
    return withCluster(stored.inputs, operation, look, LOOKING_RETRY_MS).catch((error: unknown) => {
      if (!isShutOut(error)) throw error;
      operation.log.warn(`${labelOf(spec)} was not refreshed: ${messageOf(error)}`);
      return stored.outputs;
    });
  },

  update: (stored, inputs, operation) =>
    withPresentAccess(inputs, operation, (connection) =>
      deploy(connection, specOf(inputs), specOf(stored.inputs), operation, claimOf(operation, stored)),
    ),

  async delete(stored, operation) {
    await guardRemoval(stored, operation);
    const spec = specOf(stored.inputs);
    const redactor = redactorFor(spec);
    const claim = claimOf(operation, stored);
    return withAccessToDelete(stored, labelOf(spec), operation, (connection) =>
      withRedaction(redactor, operation.log, async (log) =>
        removeRelease({ ...connection, log, redactor }, spec, claim, !(await operation.programRan())),
      ),
    );
  },
};

function deploy(
  connection: Connection,
  spec: ReleaseSpec,
  applied: ReleaseSpec | undefined,
  operation: Operation,
  claim: Claim,
): Promise<Properties> {
  return withRelease(spec, applied, operation, async (wanted, log) => {
    const session = { ...connection, log, redactor: wanted.redactor };
    return outputsOf(connection, spec, await deployRelease(session, wanted, claim), claim.backend);
  });
}

function outputsOf(
  { tie }: Connection,
  { name, namespace }: ReleaseSpec,
  revision: Revision | undefined,
  backend: string | undefined,
): Properties {
  if (!revision) return { tie, backend };
  const { name: chart, version, appVersion } = revision.record.chart.metadata;
  const release = { name, namespace, chart, version, appVersion, revision: revision.number, status: revision.status };
  return { tie, backend, release: release satisfies ReleaseSummary };
}
