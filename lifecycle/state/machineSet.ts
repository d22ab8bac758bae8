import type { V1Node } from "@kubernetes/client-node";
import { EventEmitter } from "node:events";
import { isReady } from "../health/conditions.js";
import type { KubeApi } from "../../kube/api.js";
import { Informer } from "../../kube/informer.js";
import { nameOf, Nodes, uidOf } from "../../kube/kinds.js";
import { claimOf, matchesMachine, UNCLAIMED } from "./nodeMatching.js";
import type { TrackedMachine } from "../model/machine.js";
import type { PoolRecord } from "./record.js";

export function nodeInformer(api: KubeApi, owner: string): Informer<V1Node> {
  return new Informer(api, Nodes, { index: (node) => claimOf(node, owner), trim: trimNode });
}

function trimNode(node: V1Node): V1Node {
  delete node.metadata?.managedFields;
  delete node.status?.images;
  return node;
}

const ANY = Symbol("any member");

/** A pool's members, each tied to its Node as the watch reports it. */
export class MachineSet {
  private readonly members = new Map<string, TrackedMachine>();
  private readonly byNode = new Map<string, TrackedMachine>();
  private readonly withoutNode = new Set<TrackedMachine>();
  /** The watch may still show these to a successor of the same name. */
  private readonly removedNodes = new Set<string>();
  private readonly changes = new EventEmitter();

  constructor(
    private readonly record: PoolRecord,
    private readonly nodes: Informer<V1Node>,
  ) {
    nodes.subscribe((node, previous) => (node ? this.onNode(node) : previous && this.onNodeGone(previous)));
  }

  all(): TrackedMachine[] {
    return [...this.members.values()];
  }

  get(name: string): TrackedMachine | undefined {
    return this.members.get(name);
  }

  ofNode(node: V1Node | undefined): TrackedMachine | undefined {
    return node && this.byNode.get(uidOf(node));
  }

  hasNode(node: V1Node): boolean {
    return this.byNode.has(uidOf(node)) || this.removedNodes.has(uidOf(node));
  }

  add(member: TrackedMachine): TrackedMachine {
    this.members.set(member.name, member);
    this.record.data.machines[member.name] = member.entry;
    this.findNode(member);
    return member;
  }

  remove(member: TrackedMachine): void {
    this.members.delete(member.name);
    this.withoutNode.delete(member);
    if (member.node) this.byNode.delete(uidOf(member.node));
    if (member.node) this.removedNodes.add(uidOf(member.node));
    delete this.record.data.machines[member.name];
  }

  /** Looks for a member's Node, as when its provider id or addresses have become known. */
  findNode(member: TrackedMachine): void {
    if (member.node) return;
    this.withoutNode.add(member);
    const labelled = this.nodes.indexed(member.name).filter((node) => !this.hasNode(node));
    const node =
      labelled.find(isReady) ??
      labelled[0] ??
      this.nodes.indexed(UNCLAIMED).find((candidate) => !this.hasNode(candidate) && matchesMachine(candidate, member));
    if (node) this.tie(member, node);
  }

  /** Takes in a Node that was just read or written, unless the watch has already brought a later one. */
  refresh(member: TrackedMachine, node: V1Node): void {
    if (!member.node || uidOf(member.node) !== uidOf(node)) return;
    if (Number(node.metadata?.resourceVersion) < Number(member.node.metadata?.resourceVersion)) return;
    this.tie(member, trimNode(node));
  }

  /** Calls back when the member's Node changes, or without a member, when any does. */
  onChange(member: TrackedMachine | undefined, listener: (member: TrackedMachine) => void): () => void {
    const key = member ? `/${member.name}` : ANY;
    this.changes.on(key, listener);
    return () => this.changes.off(key, listener);
  }

  private onNode(node: V1Node): void {
    const tied = this.byNode.get(uidOf(node));
    if (tied) return this.refresh(tied, node);
    if (this.hasNode(node)) return;
    const claim = claimOf(node, this.record.owner);
    const member =
      claim === UNCLAIMED
        ? [...this.withoutNode].find((candidate) => matchesMachine(node, candidate))
        : this.members.get(claim ?? "");
    // A machine that changed its host name registers a second Node, and the live one counts.
    if (member && (!member.node || (isReady(node) && !isReady(member.node)))) this.tie(member, node);
  }

  private onNodeGone(node: V1Node): void {
    const member = this.byNode.get(uidOf(node));
    if (!member) return;
    this.byNode.delete(uidOf(node));
    member.node = undefined;
    member.lostNode = true;
    this.findNode(member);
    this.announce(member);
  }

  private tie(member: TrackedMachine, node: V1Node): void {
    if (member.node) this.byNode.delete(uidOf(member.node));
    member.node = node;
    if (nameOf(node) !== member.name) member.entry.nodeName = nameOf(node);
    this.byNode.set(uidOf(node), member);
    this.withoutNode.delete(member);
    this.announce(member);
  }

  private announce(member: TrackedMachine): void {
    this.changes.emit(`/${member.name}`, member);
    this.changes.emit(ANY, member);
  }
}
