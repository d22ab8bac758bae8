import type { provider } from "@pulumi/pulumi";
import { isRecord } from "../../inputs/parse.js";
import type { Properties } from "../handler.js";
import { handlers, type ResourceKind } from "../kinds.js";
import { isStartedByDestroy } from "./engineCommand.js";
import type { EngineLink } from "./engineLink.js";
import { concealLike, reveal } from "./pluginSecrets.js";
import { importRefusal } from "./resourceOptions.js";
import { serve, type ServedResource } from "./serve.js";

type ResourceCalls = Pick<provider.Provider, "check" | "diff" | "create" | "read" | "update" | "delete">;

const COMPONENT_KINDS = new Map<string, ResourceKind>([
  ["muster:index:NodePool", "Pool"],
  ["muster:index:Machine", "Machine"],
  ["muster:index:ChartSequence", "Release"],
  ["muster:index:ManagedMesh", "MeshRevision"],
  ["muster:index:Agent", "Agent"],
  ["muster:index:LocalCluster", "ControlPlane"],
]);

/** The type under which the plugin stores a component's child. */
export function childType(kind: ResourceKind): string {
  return `muster:internal:${kind}`;
}

/** The plugin's answers for the children of its components. */
export function pluginResources(link: EngineLink): ResourceCalls {
  function served(urn: string): ServedResource {
    const type = urn.split("::")[2]?.split("$").at(-1);
    const kind = (Object.keys(handlers) as ResourceKind[]).find((candidate) => childType(candidate) === type);
    // Only `pulumi import` asks about a component itself.
    const imported = COMPONENT_KINDS.get(type ?? "");
    if (imported) throw Object.assign(new Error(importRefusal(imported)), { stack: "" });
    if (!kind) throw new Error(`This version of Muster has no resource of type ${type}`);
    return serve(kind, link, { confirmDestroy: isStartedByDestroy });
  }

  return {
    async check(urn, olds: Properties, news: Properties) {
      const { inputs, failures } = await served(urn).check(reveal(olds), reveal(news));
      return { inputs: concealLike(news, inputs), failures };
    },
    diff: (id, urn, state: Properties, news: Properties) => served(urn).diff(id, reveal(state), reveal(news)),
    async create(urn, news: Properties) {
      const { id, outs } = await served(urn).create(reveal(news)).catch(concealPartialState(news));
      return { id, outs: concealLike(news, outs) };
    },
    async read(id, urn, state: Properties) {
      const { id: found = "", props = {} } = await served(urn).read(id, reveal(state));
      return { id: found, props: concealLike(state, props) };
    },
    async update(id, urn, state: Properties, news: Properties) {
      const { outs } = await served(urn).update(id, reveal(state), reveal(news)).catch(concealPartialState(news));
      return { outs: concealLike(news, outs) };
    },
    delete: (id, urn, state: Properties) => served(urn).delete(id, reveal(state)),
  };
}

function concealPartialState(inputs: Properties) {
  return (error: unknown): never => {
    if (isRecord(error) && isRecord(error.properties)) error.properties = concealLike(inputs, error.properties);
    throw error;
  };
}
