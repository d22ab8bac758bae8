import type * as pulumi from "@pulumi/pulumi";
import { z } from "zod";
import { parsePath } from "../inputs/propertyPath.js";
import { nodePoolInputs } from "../resources/pool/inputs.js";
import { type ForwardedOptions, forwardOptions } from "./resourceOptions.js";

/** How a preset's inputs reach its pool. One that has a pool's name goes there as it is, unless it is listed. */
export interface PresetLayout {
  inputs: z.ZodObject;
  provider: string;
  /** The inputs that go to `machine.PROVIDER` under their own names. */
  machineKeys: string[];
  /** Paths in the pool of the inputs that have another name there. */
  renamed?: Record<string, string>;
  /** Defaults that follow an input. Ignoring only the input would still replace the machines. */
  derived?: Record<string, string | false>;
}

/** A preset's resource options, in the terms of its pool. The pool's own paths under `machine` work too. */
export function optionsForPool(
  preset: pulumi.Resource,
  options: pulumi.ComponentResourceOptions | undefined,
  { inputs, provider, machineKeys, renamed, derived }: PresetLayout,
): ForwardedOptions {
  const places = new Map([
    ...Object.keys(nodePoolInputs.shape).map((key) => [key, key] as const),
    ...machineKeys.map((key) => [key, `machine.${provider}.${key}`] as const),
    ...Object.entries(renamed ?? {}),
  ]);
  const accepted = z.object({ ...inputs.shape, machine: nodePoolInputs.shape.machine });
  const forward = forwardOptions(preset, accepted, options);
  return forward(([key = "", ...rest], option) => {
    const place = places.get(String(key));
    const follower = option === "ignoreChanges" && derived?.[key];
    return place ? [[...parsePath(place), ...rest], ...(follower ? [parsePath(follower)] : [])] : undefined;
  });
}
