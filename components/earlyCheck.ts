import * as pulumi from "@pulumi/pulumi";
import type { z } from "zod";
import { checkInputs, InputError, isRecord, UNKNOWN } from "../inputs/parse.js";

export function isEventual(value: unknown): boolean {
  return value instanceof Promise || pulumi.Output.isInstance(value);
}

/** The arguments as far as they are known now, with `UNKNOWN` for each Output or promise. */
export function plainPartOf(value: unknown): unknown {
  if (isEventual(value)) return UNKNOWN;
  if (Array.isArray(value)) return value.map(plainPartOf);
  if (!isRecord(value)) return value;
  const entries = Object.entries(value).filter(([, entry]) => entry !== undefined && entry !== null);
  return Object.fromEntries(entries.map(([key, entry]) => [key, plainPartOf(entry)]));
}

/** Refuses what is wrong already, so a component with several children declares none of them. */
export function checkEarly(schema: z.ZodType, args: unknown): void {
  const failures = checkInputs(schema, plainPartOf(args));
  if (failures.length > 0) throw new InputError(failures);
}

/** Has Pulumi report bad inputs by the component's name, and without a stack trace. */
export function blaming<T>(component: pulumi.Resource, name: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    throw new pulumi.ResourceError(`${name}: ${error.message}`, component, true);
  }
}
