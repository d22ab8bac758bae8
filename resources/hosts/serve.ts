import { isDeepStrictEqual } from "node:util";
import { InputError, type InputFailure } from "../../inputs/parse.js";
import { messageOf } from "../../lifecycle/log.js";
import {
  type Difference,
  type Operation,
  PartialFailure,
  type Properties,
  type ResourceHandler,
  type Stored,
} from "../handler.js";
import { handlers, type ResourceKind } from "../kinds.js";
import type { EngineLink } from "./engineLink.js";
import { limitHeapFor } from "./heap.js";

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
const HOST_KEYS = ["__provider", "componentUrn"];

export function serve(
  kind: ResourceKind,
  link: EngineLink,
  stackSetting: Operation["stackSetting"] = () => undefined,
): ServedResource {
  function call<T>(properties: Properties, work: (handler: ResourceHandler, operation: Operation) => Promise<T>) {
    limitHeapFor(properties.size);
    const componentUrn = String(properties.componentUrn);
    const log = link.logFor(componentUrn.startsWith("urn:") ? componentUrn : "");
    return link.track(async () => {
      try {
        return await work((await handlers[kind]()).handler, { signal: link.signal, log, componentUrn, stackSetting });
      } catch (error) {
        throw forEngine(error, properties);
      }
    });
  }

  return {
    check: (olds, news) =>
      call(news, async (handler, operation) => {
        const before = olds.componentUrn ? inputsOf(olds) : undefined;
        const failures = await handler.check(inputsOf(news), operation, before).catch((error: unknown) => {
          if (error instanceof InputError) return error.failures;
          throw error;
        });
        // Beside a named property the engine prints its value, and older CLIs do so for secrets too.
        const unnamed = failures.map((failure) => ({ property: "", reason: new InputError([failure]).message }));
        return { inputs: news, failures: unnamed };
      }),
    diff: (id, state, news) =>
      call(news, async (handler, operation) => {
        const difference = await handler.diff(storedOf(handler, id, state), inputsOf(news), operation);
        // After an alias, the state must learn the new URN.
        return { ...difference, changes: difference.changes || state.componentUrn !== news.componentUrn };
      }),
    create: (news) =>
      call(news, async (handler, operation) => {
        const { id, outputs } = await handler.create(inputsOf(news), operation);
        return { id, outs: stateOf(news, outputs) };
      }),
    read: (id, state) =>
      call(state, async (handler, operation) => {
        const outputs = await handler.read(storedOf(handler, id, state), operation);
        return outputs ? { id, props: stateOf(state, outputs) } : {};
      }),
    update: (id, state, news) =>
      call(news, async (handler, operation) => ({
        outs: stateOf(news, await handler.update(storedOf(handler, id, state), inputsOf(news), operation)),
      })),
    delete: (id, state) => call(state, (handler, operation) => handler.delete(storedOf(handler, id, state), operation)),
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

/** The top-level inputs that differ. */
export function changedInputs(olds: Properties, news: Properties): string[] {
  return Object.keys({ ...olds, ...news }).filter((key) => !isDeepStrictEqual(olds[key], news[key]));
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
