// Pulumi applies these options to the resource that they are set on, and a component has no inputs or operations of its
// own. So each component passes them to the resource that does its work.
import * as pulumi from "@pulumi/pulumi";
import { z } from "zod";
import { duration, innerOf } from "../inputs/fields.js";
import { checkInputs, formatPath } from "../inputs/parse.js";
import { parsePath, type PropertyPath } from "../inputs/propertyPath.js";

type PathOption = "ignoreChanges" | "replaceOnChanges";

export interface ForwardedOptions extends Pick<pulumi.CustomResourceOptions, PathOption | "customTimeouts"> {
  /** The child's check reports these two, since only it knows whether they are new. */
  hasImport?: boolean;
  refusals?: string[];
}

/** Where an input of a component is among its child's. Nothing if it goes to other resources, or only there. */
export type Route = (path: PropertyPath, option: PathOption) => PropertyPath[] | undefined;

/** A component's options, such that its children inherit `retainOnDelete`. Older CLIs, such as 3.125.0, delete them. */
export function withInheritedRetention(options?: pulumi.ComponentResourceOptions) {
  if (!options?.retainOnDelete) return options;
  const retain: pulumi.ResourceTransformation = ({ props, opts }) => ({
    props,
    opts: { ...opts, retainOnDelete: opts.retainOnDelete ?? true },
  });
  return { ...options, transformations: [retain, ...(options.transformations ?? [])] };
}

/** Warns of what has no effect, and returns the options for a child, given the route to it. */
export function forwardOptions(
  component: pulumi.Resource,
  inputs: z.ZodObject,
  options: ForwardedOptions & Pick<pulumi.CustomResourceOptions, "import" | "deleteBeforeReplace"> = {},
): (route?: Route) => ForwardedOptions {
  const warn = (message: string) => void pulumi.log.warn(message, component);
  if (options.deleteBeforeReplace) {
    warn("deleteBeforeReplace has no effect on a component. Set it on the resource under it, with a transform.");
  }
  // Pulumi accepts a path that a resource does not have, and programs share options between resources.
  const pathsOf = (option: PathOption) =>
    (options[option] ?? []).flatMap((text) => {
      const path = parsePath(text);
      const fault = path.length === 0 ? "it is not a property path" : whyNoInput(inputs, path);
      if (fault) warn(`${option}: "${text}" has no effect, since ${fault}.`);
      return fault ? [] : [path];
    });
  const paths = { ignoreChanges: pathsOf("ignoreChanges"), replaceOnChanges: pathsOf("replaceOnChanges") };
  // The plugin gets an empty text for each time-out that is not set.
  const timeouts = Object.entries({ ...options.customTimeouts }).filter(([, limit]) => limit);
  const badTimeouts = timeouts.flatMap(([call, limit]) =>
    checkInputs(duration(), limit).map(({ reason }) => `customTimeouts.${call}: ${reason}`),
  );

  return (route = (path) => [path]) => {
    const refusals = [...(options.refusals ?? []), ...badTimeouts];
    const routed = (option: PathOption) =>
      paths[option].flatMap((path) => {
        // Left as it is, a wildcard would also cover what the host adds to the inputs.
        if (path[0] === "*") return Object.keys(inputs.shape).flatMap((key) => route(path.with(0, key), option) ?? []);
        const targets = route(path, option);
        if (!targets) refusals.push(supportingInputRefusal(option, path));
        return targets ?? [];
      });
    return {
      ignoreChanges: [...new Set(routed("ignoreChanges").map(formatPath))],
      replaceOnChanges: [...new Set(routed("replaceOnChanges").map(formatPath))],
      customTimeouts: timeouts.length > 0 ? Object.fromEntries(timeouts) : undefined,
      hasImport: options.hasImport ?? Boolean(options.import),
      refusals: [...new Set(refusals)],
    };
  };
}

function supportingInputRefusal(option: PathOption, path: PropertyPath): string {
  return `${option}: "${formatPath(path)}" is not supported, since that input decides the component's cloud resources. Set ${option} on those resources with a transform, as docs/resource-options.md shows.`;
}

function whyNoInput(schema: z.ZodType, path: PropertyPath): string | undefined {
  const [key, ...rest] = path;
  if (key === undefined) return undefined;
  const inner = innerOf(schema);
  if (inner) return whyNoInput(inner, path);
  if (schema instanceof z.ZodArray) {
    const isIndex = key === "*" || typeof key === "number";
    return isIndex ? whyNoInput(schema.element as z.ZodType, rest) : `a list needs [0] or [*] before "${key}"`;
  }
  if (!(schema instanceof z.ZodObject) || key === "*") return undefined;
  const shape = new Map(Object.entries(schema.shape as Record<string, z.ZodType>));
  const field = shape.get(String(key));
  return field ? whyNoInput(field, rest) : `there is no input "${key}"; accepted: ${[...shape.keys()].join(", ")}`;
}
