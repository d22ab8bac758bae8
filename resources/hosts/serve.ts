import { InputError, type InputFailure } from "../../inputs/parse.js";
import { messageOf } from "../../support/log.js";
import {
  type Difference,
  type Operation,
  PartialFailure,
  type Properties,
  type ResourceHandler,
  type Stored,
} from "../handler.js";
import { handlers, type ResourceKind } from "../kinds.js";
import { backendDigest } from "./backend.js";
import { declaredPools } from "./declaredPools.js";
import type { EngineLink } from "./engineLink.js";
import { limitHeapFor } from "./heap.js";
import {
  checkOptions,
  hasUnstoredTimeouts,
  importRefusal,
  replacedByOption,
  type TimedCall,
  withCustomTimeout,
} from "./resourceOptions.js";

/** The calls of Pulumi's provider protocol, on plain values. A resource's state is its inputs and outputs together. */
export interface ServedResource {
  check(olds: Properties, news: Properties): Promise<{ inputs: Properties; failures: InputFailure[] }>;
  diff(id: string, state: Properties, news: Properties): Promise<Difference>;
  create(news: Properties): Promise<{ id: string; outs: Properties }>;
  read(id: string, state: Properties): Promise<{ id?: string; props?: Properties }>;
  update(id: string, state: Properties, news: Properties): Promise<{ outs: Properties }>;
  delete(id: string, state: Properties): Promise<void>;
}

/** What a host adds to a resource's inputs for its own use. */
const HOST_KEYS = ["__provider", "componentUrn", "resourceOptions", "stackOrganization"];

interface HostAbilities {
  stackSetting?: Operation["stackSetting"];
  /** For a host in which a run that shows no program may yet be an `up`. */
  confirmDestroy?: () => Promise<boolean>;
}

export function serve(
  kind: ResourceKind,
  link: EngineLink,
  { stackSetting = () => undefined, confirmDestroy }: HostAbilities = {},
): ServedResource {
  function call<T>(
    properties: Properties,
    timed: TimedCall | undefined,
    work: (handler: ResourceHandler, operation: Operation) => Promise<T>,
  ) {
    limitHeapFor(properties.size);
    const componentUrn = String(properties.componentUrn);
    const log = link.logFor(componentUrn.startsWith("urn:") ? componentUrn : "");
    return link.track(async () => {
      try {
        const { handler } = await handlers[kind]();
        const backend = () => backendDigest(properties.stackOrganization);
        const run = {
          deployment: link,
          programRan: () => link.programRan(),
          isDestroy: async () => !(await link.programRan()) && (confirmDestroy?.() ?? true),
          backend,
          declaredPools: () => declaredPools(link.address, componentUrn),
        };
        return await withCustomTimeout(properties, timed, link.signal, (signal) =>
          work(handler, { signal, log, componentUrn, stackSetting, ...run }),
        );
      } catch (error) {
        throw forEngine(error, properties);
      }
    });
  }

  return {
    check: (olds, news) =>
      call(news, undefined, async (handler, operation) => {
        const { inputs, refusals, warnings } = checkOptions(kind, olds, news);
        if (refusals.length > 0) return { inputs, failures: refusals.map((reason) => ({ property: "", reason })) };
        for (const warning of warnings) operation.log.warn(warning);
        const before = olds.componentUrn ? inputsOf(olds) : undefined;
        const failures = await handler.check(inputsOf(news), operation, before).catch((error: unknown) => {
          if (error instanceof InputError) return error.failures;
          throw error;
        });
        // Beside a named property the engine prints its value, and older CLIs do so for secrets too.
        const unnamed = failures.map((failure) => ({ property: "", reason: new InputError([failure]).message }));
        return { inputs, failures: unnamed };
      }),
    diff: (id, state, news) =>
      call(news, undefined, async (handler, operation) => {
        const difference = await handler.diff(storedOf(handler, id, state), inputsOf(news), operation);
        const replaces = [...new Set([...(difference.replaces ?? []), ...replacedByOption(state, news)])];
        if (replaces.length > 0) return { ...difference, changes: true, replaces };
        // After an alias, the state must learn the new URN.
        const isStateStale = state.componentUrn !== news.componentUrn || hasUnstoredTimeouts(state, news);
        return { ...difference, changes: difference.changes || isStateStale };
      }),
    create: (news) =>
      call(news, "create", async (handler, operation) => {
        const { id, outputs } = await handler.create(inputsOf(news), operation);
        return { id, outs: stateOf(news, outputs) };
      }),
    read: (id, state) =>
      call(state, "read", async (handler, operation) => {
        // A refresh brings the stored outputs, and an import has none.
        if (!handler.outputKeys.some((key) => key in state)) throw new Error(importRefusal(kind));
        const outputs = await handler.read(storedOf(handler, id, state), operation);
        return outputs ? { id, props: stateOf(state, outputs) } : {};
      }),
    update: (id, state, news) =>
      call(news, "update", async (handler, operation) => ({
        outs: stateOf(news, await handler.update(storedOf(handler, id, state), inputsOf(news), operation)),
      })),
    delete: (id, state) =>
      call(state, "delete", (handler, operation) => handler.delete(storedOf(handler, id, state), operation)),
  };
}

function select(properties: Properties, keep: (key: string) => boolean): Properties {
  return Object.fromEntries(Object.entries(properties).filter(([key]) => keep(key)));
}

function inputsOf(properties: Properties): Properties {
  return select(properties, (key) => !HOST_KEYS.includes(key) && properties[key] !== null);
}

export function storedOf({ outputKeys }: Pick<ResourceHandler, "outputKeys">, id: string, state: Properties): Stored {
  return {
    id,
    inputs: select(inputsOf(state), (key) => !outputKeys.includes(key)),
    outputs: select(state, (key) => outputKeys.includes(key)),
  };
}

// The protocol cannot carry `undefined`.
function stateOf(inputs: Properties, outputs: Properties): Properties {
  return JSON.parse(JSON.stringify({ ...inputs, ...outputs })) as Properties;
}

/** Only the message: a host prints the stack and fields of an error, and an SDK's may hold a request's secrets. */
function forEngine(error: unknown, inputs: Properties): Error {
  const message = messageOf(error);
  const partial = error instanceof PartialFailure && {
    id: error.id,
    properties: stateOf(inputs, error.outputs),
    reasons: [message],
  };
  return Object.assign(new Error(message), { stack: "" }, partial);
}
