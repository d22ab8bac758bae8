import { sleep, untilAborted } from "../support/clock.js";
import type { KubeApi, Selection } from "./api.js";
import { keyOf, type Kind, type KubeObject, uidOf } from "./kinds.js";
import { hasStatus, isTransient } from "./transport.js";

export interface InformerOptions<T> extends Selection {
  /** Drops the fields that nobody reads. */
  trim?: (object: T) => T;
  /** Groups objects for `indexed`. */
  index?: (object: T) => string | undefined;
}

/** `current` is absent after a deletion, and `previous` for a new object. */
export type Listener<T> = (current: T | undefined, previous: T | undefined) => void;

/** A cache of one kind of object, kept current by a watch that survives expiry and API restarts. */
export class Informer<T extends KubeObject> {
  private readonly objects = new Map<string, T>();
  private readonly groups = new Map<string, Map<string, T>>();
  private readonly listeners = new Set<Listener<T>>();
  private resourceVersion = "";
  /** False from when the watch breaks until the cache has caught up again. */
  live = false;
  /** Rejects once the watch has ended for good, which its API's signal also causes. */
  ended = new Promise<never>(() => {});
  /** Called when `live` turns true again. */
  onResume = () => {};

  constructor(
    private readonly api: KubeApi,
    private readonly kind: Kind<T>,
    private readonly options: InformerOptions<T> = {},
  ) {}

  /** Fills the cache once. */
  async load(): Promise<this> {
    const { items, resourceVersion } = await this.api.list(this.kind, this.selection, this.options.trim);
    const gone = new Set(this.objects.keys());
    for (const item of items) gone.delete(keyOf(item));
    for (const key of gone) this.store(key, undefined);
    for (const item of items) this.store(keyOf(item), item);
    this.resourceVersion = resourceVersion;
    this.live = true;
    return this;
  }

  /** Fills the cache and keeps it current until the API's signal aborts. */
  async start(): Promise<this> {
    await this.load();
    this.ended = this.follow();
    this.ended.catch(() => {});
    return this;
  }

  get size(): number {
    return this.objects.size;
  }

  get(key: string): T | undefined {
    return this.objects.get(key);
  }

  all(): T[] {
    return [...this.objects.values()];
  }

  indexed(group: string): T[] {
    return [...(this.groups.get(group)?.values() ?? [])];
  }

  subscribe(listener: Listener<T>): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  /** Resolves with the first truthy value that `probe` returns, now or after a change. */
  async until<R>(probe: () => R | undefined | false, signal: AbortSignal): Promise<R> {
    const { promise, resolve, reject } = Promise.withResolvers<R>();
    const look = () => {
      try {
        const result = probe();
        if (result) resolve(result);
      } catch (error) {
        reject(error);
      }
    };
    const unsubscribe = this.subscribe(look);
    look();
    return untilAborted(Promise.race([promise, this.ended]), signal).finally(unsubscribe);
  }

  private get selection(): Selection {
    const { namespace, labelSelector, fieldSelector } = this.options;
    return { namespace, labelSelector, fieldSelector };
  }

  private async follow(): Promise<never> {
    const { clock, signal } = this.api.options;
    for (;;) {
      const startedAt = clock.now();
      try {
        if (!this.live) (await this.load()).onResume();
        await this.api.watch(this.kind, { ...this.selection, resourceVersion: this.resourceVersion }, (event) => {
          this.resourceVersion = event.object.metadata?.resourceVersion ?? this.resourceVersion;
          if (event.type === "BOOKMARK") return;
          const object = event.type === "DELETED" ? undefined : (this.options.trim?.(event.object) ?? event.object);
          this.store(keyOf(event.object), object);
        });
      } catch (error) {
        const wasLive = this.live;
        this.live = false;
        if (signal.aborted || !(wasLive || hasStatus(error, 410))) throw error;
        if (!isTransient(error) && !hasStatus(error, 401, 410)) throw error;
      }
      if (clock.now() - startedAt < 1000) await sleep(clock, 250, signal);
    }
  }

  private store(key: string, current: T | undefined): void {
    const previous = this.objects.get(key);
    if (current && previous && uidOf(current) !== uidOf(previous)) {
      this.store(key, undefined);
      return this.store(key, current);
    }
    const oldGroup = previous && this.options.index?.(previous);
    if (oldGroup) {
      this.groups.get(oldGroup)?.delete(key);
      if (this.groups.get(oldGroup)?.size === 0) this.groups.delete(oldGroup);
    }
    if (current) this.objects.set(key, current);
    else this.objects.delete(key);
    const group = current && this.options.index?.(current);
    if (group) this.groups.set(group, (this.groups.get(group) ?? new Map<string, T>()).set(key, current));
    for (const listener of this.listeners) listener(current, previous);
  }
}
