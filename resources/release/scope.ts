import { InputError } from "../../inputs/parse.js";
import type { Claim } from "../../lifecycle/charts/claim.js";
import type { Redactor } from "../../lifecycle/charts/redaction.js";
import { type ReleaseSpec, sequenceOf, WantedRelease } from "../../lifecycle/charts/release.js";
import { type Log, messageOf } from "../../support/log.js";
import type { Operation, Stored } from "../handler.js";
import { redactorFor } from "./secrets.js";

/** `resource` is the stored one, or the id of a new one. */
export function claimOf(operation: Operation, resource: Stored | string): Claim {
  const stack = { sequence: sequenceOf(operation.componentUrn), backend: operation.backend() };
  if (typeof resource === "string") return { ...stack, holder: resource, isKnown: false };
  return {
    ...stack,
    holder: resource.id,
    isKnown: true,
    storedBackend: resource.outputs.backend as string | undefined,
  };
}

/** Runs work on a release so that no secret leaves it, by the log or in an error. */
export async function withRedaction<T>(redactor: Redactor, log: Log, work: (log: Log) => Promise<T>): Promise<T> {
  const hide = (text: string) => redactor.withoutSecrets(text);
  try {
    return await work({
      progress: (message) => log.progress(hide(message)),
      info: (message) => log.info(hide(message)),
      warn: (message) => log.warn(hide(message)),
    });
  } catch (error) {
    if (error instanceof InputError) {
      throw new InputError(error.failures.map(({ property, reason }) => ({ property, reason: hide(reason) })));
    }
    const message = hide(messageOf(error));
    throw message === messageOf(error) ? error : new Error(message, { cause: error });
  }
}

/** The same, with the release's chart and values at hand. */
export function withRelease<T>(
  spec: ReleaseSpec,
  applied: ReleaseSpec | undefined,
  operation: Operation,
  work: (wanted: WantedRelease, log: Log) => Promise<T>,
): Promise<T> {
  const redactor = redactorFor(spec, applied);
  return withRedaction(redactor, operation.log, (log) => {
    const wanted = new WantedRelease(spec, operation.signal, redactor);
    return work(wanted, log).finally(() => wanted.chart.close());
  });
}
