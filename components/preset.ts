import type { z } from "zod";
import { checkEarly } from "./earlyCheck.js";

/** Refuses what is wrong already. Hooks may be functions, which the pool checks itself. */
export function checkPreset(schema: z.ZodType, args: object): void {
  checkEarly(schema, { ...args, hooks: undefined });
}

/** The arguments of a preset whose keys are in a shape, such as those that go to its pool as they are. */
export function within<Args extends object, Key extends keyof Args>(
  args: Args,
  shape: Record<Key, unknown>,
): Pick<Args, Key> {
  return Object.fromEntries(Object.entries(args).filter(([key]) => Object.hasOwn(shape, key))) as Pick<Args, Key>;
}
