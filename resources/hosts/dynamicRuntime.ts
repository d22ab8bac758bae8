// Stacks name this module as "pulumi-muster/runtime" and call `dynamicProvider`, so both names are a stored format.
import { subscribe } from "node:diagnostics_channel";
import type { IncomingHttpHeaders } from "node:http2";
import type { ResourceKind } from "../kinds.js";
import { EngineLink } from "./engineLink.js";
import { serve, type ServedResource } from "./serve.js";

interface StackConfig {
  get(key: string): string | undefined;
}

let link: EngineLink | undefined;

/** Runs inside Pulumi's dynamic provider process. */
export function dynamicProvider(kind: ResourceKind): ServedResource & { configure(r: { config: StackConfig }): void } {
  link ??= openLink();
  let config: StackConfig | undefined;
  return {
    ...serve(kind, link, { stackSetting: (key) => config?.get(key) }),
    configure(request) {
      config = request.config;
    },
  };
}

function openLink(): EngineLink {
  const opened = new EngineLink(process.argv.slice(2).findLast((argument) => /^[\w.]+:\d+$/.test(argument)) ?? "");
  // At the first Ctrl-C the engine calls Cancel, which Pulumi's server answers without telling the provider. A recent
  // Node.js publishes every request to that server on this channel.
  subscribe("http2.server.stream.start", (message) => {
    const { headers } = message as { headers: IncomingHttpHeaders };
    if (headers[":path"] === "/pulumirpc.ResourceProvider/Cancel") opened.stop("the run was stopped");
  });
  return opened;
}
