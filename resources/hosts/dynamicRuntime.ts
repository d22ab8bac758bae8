// Stacks name this module as "pulumi-muster/runtime" and call `dynamicProvider`, so both names are a stored format.
import type { ResourceKind } from "../kinds.js";
import { EngineLink } from "./engineLink.js";
import { serve, type ServedResource } from "./serve.js";

interface StackConfig {
  get(key: string): string | undefined;
}

let link: EngineLink | undefined;

/** Runs inside Pulumi's dynamic provider process. */
export function dynamicProvider(kind: ResourceKind): ServedResource & { configure(r: { config: StackConfig }): void } {
  link ??= new EngineLink(process.argv.slice(2).findLast((argument) => /^[\w.]+:\d+$/.test(argument)) ?? "");
  let config: StackConfig | undefined;
  return {
    ...serve(kind, link, (key) => config?.get(key)),
    configure(request) {
      config = request.config;
    },
  };
}
