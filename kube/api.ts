import { setMaxListeners } from "node:events";
import { type Clock, sleep, systemClock, untilAborted } from "../support/clock.js";
import { type Limiter, limiter } from "../support/concurrency.js";
import { clusterClock } from "./clusterClock.js";
import { httpTransport } from "./httpTransport.js";
import { type Kind, type KubeObject, Namespaces, Pods, type Ref, refOf, uidOf } from "./kinds.js";
import type { Kubeconfig } from "./kubeconfig.js";
import {
  hasStatus,
  ignoring,
  isTransient,
  type KubeRequest,
  LoginError,
  type Transport,
  type WatchEvent,
} from "./transport.js";
import { allowingWarmUp } from "./warmUp.js";

export interface Selection {
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
  /** For a list, "0" reads the API server's cache. */
  resourceVersion?: string;
}

export interface Removal {
  /** Only the object with this UID; another one under the same name answers 409. */
  uid?: string;
  resourceVersion?: string;
  gracePeriodSeconds?: number;
}

export interface ApiOptions {
  signal: AbortSignal;
  clock: Clock;
  /** How long a request is retried while the API server is unreachable or throttling. */
  retryTimeoutMs: number;
  limit: Limiter;
  /** Runs before each attempt at a write, and may hold it back or refuse it. */
  beforeWrite?: () => Promise<void>;
}

const PAGE_SIZE = "250";
const MOST_REQUESTS_AT_ONCE = 32;

export function connect(kubeconfig: Kubeconfig, options: Partial<ApiOptions> & { signal: AbortSignal }): KubeApi {
  return connectOver(httpTransport(kubeconfig), options);
}

export function connectOver(transport: Transport, options: Partial<ApiOptions> & { signal: AbortSignal }): KubeApi {
  const dated = clusterClock(options.clock ?? systemClock, transport);
  return new KubeApi(allowingWarmUp(dated.transport, dated.clock), { ...options, clock: dated.clock });
}

/** The Kubernetes API, with bounded concurrency and retries. A retried write may conflict with its first attempt. */
export class KubeApi {
  readonly options: ApiOptions;

  constructor(
    private readonly transport: Transport,
    options: Partial<ApiOptions> & { signal: AbortSignal },
  ) {
    this.options = { clock: systemClock, retryTimeoutMs: 120_000, limit: limiter(MOST_REQUESTS_AT_ONCE), ...options };
    setMaxListeners(0, options.signal);
  }

  /** The same connection under other options, such as a fresh signal for cleaning up. */
  with(options: Partial<ApiOptions>): KubeApi {
    return new KubeApi(this.transport, { ...this.options, ...options });
  }

  /** The same connection, where each write also waits for this guard. */
  guardedBy(guard: (() => Promise<void>) | undefined): KubeApi {
    const { beforeWrite } = this.options;
    return guard ? this.with({ beforeWrite: () => guard().then(beforeWrite) }) : this;
  }

  /** The same connection behind another transport, such as a cache. */
  through(wrap: (transport: Transport) => Transport): KubeApi {
    return new KubeApi(wrap(this.transport), this.options);
  }

  close(): void {
    this.transport.close();
  }

  get<T extends KubeObject>(kind: Kind<T>, ref: Ref): Promise<T | undefined> {
    return this.send<T>({ method: "GET", kind, ...ref }).catch(ignoring(404));
  }

  /** `trim` is applied page by page, so a large list is never in memory whole. */
  async list<T extends KubeObject>(
    kind: Kind<T>,
    { namespace, ...selectors }: Selection = {},
    trim: (object: T) => T = (object) => object,
  ): Promise<{ items: T[]; resourceVersion: string }> {
    type Page = { items?: T[] | null; metadata: { continue?: string; resourceVersion: string } };
    const items: T[] = [];
    let page: Page | undefined;
    do {
      const query = { ...selectors, limit: PAGE_SIZE, continue: page?.metadata.continue };
      page = await this.send<Page>({ method: "GET", kind, namespace, query });
      for (const item of page.items ?? []) items.push(trim(item));
    } while (page.metadata.continue);
    return { items, resourceVersion: page.metadata.resourceVersion };
  }

  create<T extends KubeObject>(kind: Kind<T>, object: T): Promise<T> {
    return this.send({ method: "POST", kind, namespace: object.metadata?.namespace, body: typed(kind, object) });
  }

  replace<T extends KubeObject>(kind: Kind<T>, object: T): Promise<T> {
    return this.send({ method: "PUT", kind, ...refOf(object), body: typed(kind, object) });
  }

  /** A JSON merge patch: `null` removes a key, and a list is replaced whole. */
  patch<T extends KubeObject>(kind: Kind<T>, ref: Ref, patch: object, subresource?: "status" | "approval"): Promise<T> {
    return this.send({ method: "PATCH", kind, ...ref, subresource, body: patch });
  }

  /** An absent object is a success. */
  async delete(kind: Kind, ref: Ref, removal: Removal = {}): Promise<void> {
    await this.send({ method: "DELETE", kind, ...ref, body: deleteOptions(removal) }).catch(ignoring(404));
  }

  /** Never retried here, since the caller handles each response to an eviction differently. */
  async evict(ref: Ref, removal: Removal): Promise<void> {
    const body = { apiVersion: "policy/v1", kind: "Eviction", metadata: ref, deleteOptions: deleteOptions(removal) };
    await this.send({ method: "POST", kind: Pods, ...ref, subresource: "eviction", body }, 0);
  }

  podLog(ref: Ref, tailLines: number): Promise<string> {
    return this.send({ method: "GET", kind: Pods, ...ref, subresource: "log", query: { tailLines: `${tailLines}` } });
  }

  /** One stream of changes after `resourceVersion`. An `Informer` keeps one going. */
  watch<T extends KubeObject>(
    kind: Kind<T>,
    { namespace, ...query }: Selection & { resourceVersion: string },
    onEvent: (event: WatchEvent<T>) => void,
  ): Promise<void> {
    return survivingOne401(() =>
      this.transport.watch(
        { method: "GET", kind, namespace, query: { ...query, watch: "true", allowWatchBookmarks: "true" } },
        (event) => {
          query.resourceVersion = event.object.metadata?.resourceVersion ?? query.resourceVersion;
          onEvent(event as WatchEvent<T>);
        },
        this.options.signal,
      ),
    );
  }

  async serverVersion(): Promise<string> {
    return (await this.send<{ gitVersion: string }>({ method: "GET" })).gitVersion;
  }

  /** What tells this cluster from any other, whatever its address. */
  async clusterUid(): Promise<string> {
    return uidOf(await this.send({ method: "GET", kind: Namespaces, name: "kube-system" }));
  }

  /** Resolves once the guards would let a write through. */
  awaitGuards(): Promise<void> {
    const { signal, beforeWrite } = this.options;
    return this.retrying(async () => beforeWrite && untilAborted(beforeWrite(), signal));
  }

  private send<T>(request: KubeRequest, retryTimeoutMs?: number): Promise<T> {
    const { signal, limit, beforeWrite } = this.options;
    const once = () => {
      signal.throwIfAborted();
      return this.transport.request(request, signal);
    };
    // Every attempt is guarded, since a refusal may reach a suspended process after it has lost its lease.
    const guarded = async () => {
      if (beforeWrite && request.method !== "GET") await untilAborted(beforeWrite(), signal);
      return (await limit(once)) as T;
    };
    return this.retrying(() => survivingOne401(guarded), retryTimeoutMs);
  }

  private async retrying<T>(attempt: () => Promise<T>, retryTimeoutMs = this.options.retryTimeoutMs): Promise<T> {
    const { clock, signal } = this.options;
    let giveUpAt: number | undefined;
    for (let pauseMs = 100; ; pauseMs = Math.min(pauseMs * 2, 2000)) {
      try {
        return await attempt();
      } catch (error) {
        giveUpAt ??= clock.now() + retryTimeoutMs;
        if (!isTransient(error) || clock.now() >= giveUpAt) throw error;
        await sleep(clock, Math.max(pauseMs, (error.details?.retryAfterSeconds ?? 0) * 1000), signal);
      }
    }
  }
}

/** A request that got a 401 was not carried out, so even an eviction can be sent again. */
async function survivingOne401<T>(attempt: () => Promise<T>): Promise<T> {
  for (let isRetry = false; ; isRetry = true) {
    try {
      return await attempt();
    } catch (error) {
      if (error instanceof LoginError || !hasStatus(error, 401)) throw error;
      if (isRetry) throw new LoginError(error.message);
    }
  }
}

function typed({ apiVersion, kind }: Kind, object: KubeObject): KubeObject {
  return { apiVersion, kind, ...object };
}

function deleteOptions({ gracePeriodSeconds, ...preconditions }: Removal) {
  return { gracePeriodSeconds, preconditions, propagationPolicy: "Background" };
}
