// Pulumi tells a resource nothing of why it is deleted. But in an `up`, deletes come after every other operation, and
// one process serves all of a run's pools, so the pools that it has seen by then are the ones that stay.
import type { KubeApi } from "../../kube/api.js";
import { PoolRecord } from "../../lifecycle/state/record.js";
import { type Clock, sleep } from "../../support/clock.js";
import { type Limiter, limiter } from "../../support/concurrency.js";
import type { Operation } from "../handler.js";

/** How long the deletes that the engine starts together may take to arrive. */
const CONCURRENT_DELETES_MS = 2000;

export interface PoolResource {
  id: string;
  owner: string;
  clusterUid: string;
}

const deployments = new WeakMap<object, DeploymentPools>();

/** The pools that one Pulumi run has shown this process. */
export class DeploymentPools {
  /** By URN, so that a replacement takes the place of the resource that it replaces. */
  private readonly staying = new Map<string, PoolResource>();
  /** The URNs of the pools that were checked for a create. */
  private readonly declared = new Set<string>();
  /** The URNs of all that were checked, which a refresh does not do. */
  readonly checked = new Set<string>();
  private readonly deleting = new Map<string, PoolResource>();
  private readonly turns = new Map<string, Limiter>();

  static of({ deployment }: Operation): DeploymentPools {
    const pools = deployments.get(deployment) ?? new DeploymentPools();
    deployments.set(deployment, pools);
    return pools;
  }

  noteDeclared({ componentUrn }: Operation): void {
    this.declared.add(componentUrn);
  }

  /** Whether one of these is another pool, which the run has not reached. */
  private missesAny(urns: Iterable<string>, { componentUrn }: Operation): boolean {
    return [...urns].some((urn) => urn !== componentUrn && !this.staying.has(urn));
  }

  noteStaying({ componentUrn }: Operation, { id, owner, clusterUid }: PoolResource): void {
    this.staying.set(componentUrn, { id, owner, clusterUid });
  }

  /** Two resources of one owner, such as a pool and its replacement in a destroy, are deleted one after the other. */
  delete(pool: PoolResource, work: () => Promise<void>): Promise<void> {
    this.deleting.set(pool.id, pool);
    const turn = this.turns.get(pool.owner) ?? limiter(1);
    this.turns.set(pool.owner, turn);
    return turn(work);
  }

  /** The resource that stays in the stack with the same machines. */
  successorOf({ id, owner }: PoolResource): PoolResource | undefined {
    return [...this.staying.values()].find((other) => other.owner === owner && other.id !== id);
  }

  keeps(owner: string): boolean {
    return [...this.staying.values()].some((pool) => pool.owner === owner);
  }

  /** Whether the run has shown a pool that stays in the same cluster, such as this one under a new name. */
  keepsClusterOf({ id, clusterUid }: PoolResource, operation: Operation): boolean {
    const isBeside = (other: PoolResource) => other.clusterUid === clusterUid && other.id !== id;
    return this.missesAny(this.declared, operation) || [...this.staying.values()].some(isBeside);
  }

  /** Whether the program keeps a pool anywhere, such as this one after a move or a replacement. */
  get keepsAny(): boolean {
    return this.staying.size > 0 || this.declared.size > 0;
  }

  /** Whether this run is deleting that resource too. */
  async deletes(id: string, { clock, signal }: { clock: Clock; signal: AbortSignal }): Promise<boolean> {
    if (!this.deleting.has(id)) await sleep(clock, CONCURRENT_DELETES_MS, signal);
    return this.deleting.has(id);
  }

  /** Whether the stack keeps no other pool in this cluster. */
  async isLast(pool: PoolResource, api: KubeApi, operation: Operation): Promise<boolean> {
    const isOther = ({ owner, clusterUid }: PoolResource) => clusterUid === pool.clusterUid && owner !== pool.owner;
    if (this.missesAny(this.declared, operation) || [...this.staying.values()].some(isOther)) return false;
    // A pool that is deleted although the program has it is being replaced, or destroyed with `--run-program`.
    const inProgram = operation.declaredPools?.() ?? [];
    if (!inProgram.includes(operation.componentUrn) && this.missesAny(inProgram, operation)) return false;
    if (!(await operation.programRan())) return true;
    // An `up --target` shows no pool that it leaves out.
    const siblings = await PoolRecord.siblingsOf(api, pool.owner, operation.componentUrn);
    const holders = [...siblings.values()].flatMap(({ holder, unfinished }) =>
      unfinished === "delete" ? [] : (holder ?? []),
    );
    return (await Promise.all(holders.map((id) => this.deletes(id, api.options)))).every(Boolean);
  }
}
