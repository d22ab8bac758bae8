import { EngineClient } from "@pulumi/pulumi/proto/engine_grpc_pb";
import {
  GetRootResourceRequest,
  LogRequest,
  LogSeverity,
  SetRootResourceRequest,
} from "@pulumi/pulumi/proto/engine_pb";
import { setMaxListeners } from "node:events";
import { createRequire } from "node:module";
import { setTimeout as delay } from "node:timers/promises";
import type { Log } from "../../support/log.js";

type Grpc = { credentials: { createInsecure(): ConstructorParameters<typeof EngineClient>[1] } };

const GRPC_UNAVAILABLE = 14;
const HEARTBEAT_MS = 500;
// With the heartbeat, this keeps the time from the engine's death to our exit under five seconds.
const CLEANUP_MS = 4000;

/** A provider process's connection to the Pulumi engine. It carries the log, and stops all work if the engine dies. */
export class EngineLink {
  private readonly client: EngineClient;
  private readonly stopping = new AbortController();
  private readonly running = new Set<Promise<unknown>>();
  private logged = Promise.resolve();
  readonly signal: AbortSignal = this.stopping.signal;

  constructor(readonly address: string) {
    // Credentials must come from the copy of gRPC that Pulumi's client was built on.
    const grpc = createRequire(require.resolve("@pulumi/pulumi"))("@grpc/grpc-js") as Grpc;
    this.client = new EngineClient(address, grpc.credentials.createInsecure());
    setMaxListeners(0, this.signal);
    // A killed CLI leaves its providers running, and nothing but a failed call tells them.
    setInterval(() => void this.send("", LogSeverity.DEBUG, "", true), HEARTBEAT_MS).unref();
    for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => void this.exit("the run was stopped"));
    // The CLI reads these pipes, so they break when it dies.
    for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});
  }

  logFor(urn: string): Log {
    const log = (severity: LogSeverity, ephemeral: boolean) => (message: string) => {
      this.logged = this.logged.then(() => this.send(urn, severity, message, ephemeral));
    };
    return {
      progress: log(LogSeverity.INFO, true),
      info: log(LogSeverity.INFO, false),
      warn: log(LogSeverity.WARNING, false),
    };
  }

  /** Runs an operation so that the process waits for its clean-up, and its log arrives before its result. */
  async track<T>(work: () => Promise<T>): Promise<T> {
    const result = work().finally(() => this.logged);
    this.running.add(result);
    return result.finally(() => this.running.delete(result));
  }

  /** The engine knows the stack's root resource only once a program has named it. */
  programRan(): Promise<boolean> {
    return new Promise((resolve, reject) => {
      this.client.getRootResource(new GetRootResourceRequest(), (error, root) =>
        error ? reject(error) : resolve(!!root.getUrn()),
      );
    });
  }

  /** Node's SDK does this itself, and most others do not. Every provider process of the run then sees it. */
  noteProgramRuns(project: string, stack: string): Promise<void> {
    const urn = `urn:pulumi:${stack}::${project}::pulumi:pulumi:Stack::${project}-${stack}`;
    return new Promise((resolve, reject) => {
      this.client.setRootResource(new SetRootResourceRequest().setUrn(urn), (error) =>
        error ? reject(error) : resolve(),
      );
    });
  }

  /** Aborts the operations under way, and any that follow. */
  stop(reason: string): void {
    this.stopping.abort(new Error(reason));
  }

  private async exit(reason: string): Promise<void> {
    this.stop(reason);
    if (this.running.size > 0) {
      // The short pause lets the answers, which may hold partial state, reach an engine that is still there.
      await Promise.race([Promise.allSettled(this.running).then(() => delay(100)), delay(CLEANUP_MS)]);
    }
    process.exit(0);
  }

  private send(urn: string, severity: LogSeverity, message: string, ephemeral: boolean): Promise<void> {
    const request = new LogRequest().setUrn(urn).setSeverity(severity).setMessage(message).setEphemeral(ephemeral);
    return new Promise((resolve) => {
      this.client.log(request, (error) => {
        if (Number(error?.code) === GRPC_UNAVAILABLE) void this.exit("the Pulumi engine is gone");
        resolve();
      });
    });
  }
}
