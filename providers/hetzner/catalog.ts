import { z } from "zod";
import { systemClock } from "../../support/clock.js";
import { digest } from "../../support/identifiers.js";
import { TAG } from "../cloud/tags.js";
import type { Access } from "./access.js";
import type { HetznerApi, Task } from "./api.js";
import { unlessNotFound } from "./errors.js";
import { listLabelled } from "./servers.js";
import { isId } from "./settings.js";

const KEPT_MS = 600_000;

const withId = z.object({ id: z.number() });
const location = z.object({ name: z.string(), network_zone: z.string() });
const network = z.object({ subnets: z.array(z.object({ type: z.string(), network_zone: z.string() })) });
const image = withId.extend({ status: z.string(), architecture: z.string(), disk_size: z.number() });
const serverType = z.object({
  name: z.string(),
  architecture: z.string(),
  cores: z.number(),
  memory: z.number(),
  disk: z.number(),
  locations: z.array(
    z.object({ name: z.string(), deprecation: z.object({ unavailable_after: z.string() }).nullish() }),
  ),
});

export type Image = z.output<typeof image>;
export type Location = z.output<typeof location>;
export type Network = z.output<typeof network>;
export type ServerType = z.output<typeof serverType>;

/** Shared by all of a process's providers: `supervise` opens one for each look, and would use up the rate limit. */
const remembered = new Map<string, { at: number; value: unknown }>();

/** What the settings refer to. What was found is remembered for a while, and what was missing is asked for again. */
export class Catalog {
  private readonly account: string;

  constructor(
    private readonly api: HetznerApi,
    { endpoint, token }: Access,
  ) {
    this.account = digest([endpoint, token], 32);
  }

  locations(signal: AbortSignal): Promise<Location[]> {
    return this.recall("the locations", signal, (task) => this.api.list(task, "locations", location));
  }

  serverTypes(signal: AbortSignal): Promise<ServerType[]> {
    return this.recall("the server types", signal, (task) => this.api.list(task, "server_types", serverType));
  }

  /** Whether a machine of any pool has this type. Hetzner takes a retired type off its list while servers run on. */
  isInUse(type: string, signal: AbortSignal): Promise<true | undefined> {
    return this.recall(`the servers of type ${type}`, signal, async (task) => {
      const servers = await listLabelled(this.api, task, TAG.owner);
      return servers.some(({ server_type: { name } }) => name === type) || undefined;
    });
  }

  /** A name stands for one image of each architecture. */
  image(nameOrId: string, architecture: string, signal: AbortSignal): Promise<Image | undefined> {
    if (isId(nameOrId)) return this.byId("image", nameOrId, image, signal);
    const query = Object.entries({ name: nameOrId, architecture, include_deprecated: "true" });
    return this.recall(`the ${architecture} image ${nameOrId}`, signal, async (task) =>
      (await this.api.list(task, "images", image, query)).at(0),
    );
  }

  async sshKey(nameOrId: string, signal: AbortSignal): Promise<{ id: number } | undefined> {
    const byName = async (task: Task) => (await this.api.list(task, "ssh_keys", withId, [["name", nameOrId]])).at(0);
    const found = isId(nameOrId) ? await this.byId("ssh_key", nameOrId, withId, signal) : undefined;
    return found ?? this.recall(`the SSH key named ${nameOrId}`, signal, byName);
  }

  network(id: string, signal: AbortSignal): Promise<Network | undefined> {
    return this.byId("network", id, network, signal);
  }

  firewall(id: string, signal: AbortSignal): Promise<object | undefined> {
    return this.byId("firewall", id, withId, signal);
  }

  placementGroup(id: string, signal: AbortSignal): Promise<object | undefined> {
    return this.byId("placement_group", id, withId, signal);
  }

  private byId<Item>(kind: string, id: string, shape: z.ZodType<Item>, signal: AbortSignal) {
    return this.recall(`${kind.replace("_", " ")} ${id}`, signal, async (task) => {
      const body = await this.api
        .call(task, "GET", `${kind}s/${id}`, z.object({ [kind]: shape }))
        .catch(unlessNotFound);
      return body?.[kind];
    });
  }

  private async recall<Value>(what: string, signal: AbortSignal, read: (task: Task) => Promise<Value>): Promise<Value> {
    const now = systemClock.now();
    for (const [key, { at }] of remembered) if (now - at >= KEPT_MS) remembered.delete(key);
    const key = `${this.account} ${what}`;
    const known = remembered.get(key);
    if (known) return known.value as Value;
    const value = await read({ action: `read ${what}`, signal });
    if (value !== undefined) remembered.set(key, { at: now, value });
    return value;
  }
}
