import { isDeepStrictEqual } from "node:util";
import type { InputFailure } from "../inputs/parse.js";
import { type Log, messageOf } from "../support/log.js";

/** Plain values, with secrets unwrapped. In a preview any of them may be `UNKNOWN`. */
export type Properties = Record<string, unknown>;

export interface Operation {
  /** Aborts when the user stops the run or the engine dies. Clean up quickly, then throw. */
  signal: AbortSignal;
  log: Log;
  /** The URN of the component that this resource works for. */
  componentUrn: string;
  /** A value of the stack's configuration, such as `aws:region`, where the host has it. */
  stackSetting: (key: string) => string | undefined;
  /** The same object for every operation of one Pulumi run that the same provider serves. */
  deployment: object;
  /** Whether this run executed the program, which a destroy does not. Outside Node, it must declare a component. */
  programRan(): Promise<boolean>;
  /** Whether this run is known to be a destroy that did not execute the program. In doubt, both are false. */
  isDestroy(): Promise<boolean>;
  /** The URNs of the pools in the program, even those that the engine leaves out. Empty where that cannot be told. */
  declaredPools?: () => string[];
  /** A digest of where the stack's state lives, if that can be told. */
  backend(): string | undefined;
}

/** What was stored for a resource: the inputs last applied, and what its handler returned for them. */
export interface Stored {
  id: string;
  inputs: Properties;
  outputs: Properties;
}

export interface Difference {
  changes: boolean;
  /** The inputs whose change needs a new resource. */
  replaces?: string[];
  deleteBeforeReplace?: boolean;
}

/** One kind of resource, apart from the host that serves it. */
export interface ResourceHandler {
  /** The keys that `create`, `read` and `update` return. No input may share one. */
  outputKeys: string[];
  /** Runs in preview and before every change. An `InputError` counts as its failures. A new resource has no `olds`. */
  check(inputs: Properties, operation: Operation, olds?: Properties): Promise<InputFailure[]>;
  diff(stored: Stored, inputs: Properties, operation: Operation): Promise<Difference>;
  create(inputs: Properties, operation: Operation): Promise<{ id: string; outputs: Properties }>;
  /** Resolves to nothing when the resource is gone. */
  read(stored: Stored, operation: Operation): Promise<Properties | undefined>;
  update(stored: Stored, inputs: Properties, operation: Operation): Promise<Properties>;
  delete(stored: Stored, operation: Operation): Promise<void>;
}

/** A failed `create` or `update` that left something behind. It is stored, and the next `up` calls `update`. */
export class PartialFailure extends Error {
  constructor(
    readonly id: string,
    readonly outputs: Properties,
    cause: unknown,
  ) {
    super(messageOf(cause), { cause });
  }
}

/** The top-level inputs that differ. */
export function changedInputs(olds: Properties, news: Properties): string[] {
  return Object.keys({ ...olds, ...news }).filter((key) => !isDeepStrictEqual(olds[key], news[key]));
}
