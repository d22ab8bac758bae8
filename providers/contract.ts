import type { V1Node, V1Taint } from "@kubernetes/client-node";

/**
 * Creates and deletes machines. A provider never drains, scales or plans.
 *
 * An error's `code` tells the pool what to do: `NoCapacity` tries the next placement, `Throttled` backs off (by
 * `retryAfterMs` if the error has it), and anything else stops the run.
 */
export interface MachineProvider {
  /** Resolves once the request is accepted. A name that already exists for this owner is adopted. */
  beginCreate(request: MachineRequest, signal: AbortSignal): Promise<MachinePromise>;
  list(owner: string, signal: AbortSignal): Promise<MachineInfo[]>;
  /**
   * Resolves once the machine is gone. An absent machine is a success. Given a `providerId`, it removes no other
   * machine of that name.
   */
  delete(machine: MachineInfo, signal: AbortSignal): Promise<void>;
  /** `next` is the default check: find the Node, check its conditions. */
  onHealthCheck?(check: HealthCheck, next: () => Promise<Health>): Promise<Health>;
  restart?(machine: MachineInfo, signal: AbortSignal): Promise<void>;
  /** Runs a script as root on the machine. Without it, in-place upgrades and patches go through a privileged pod. */
  run?(machine: MachineInfo, script: string, signal: AbortSignal): Promise<string>;
  /** Read-only, and called in preview. Throws when the settings cannot work. */
  describe?(signal: AbortSignal): Promise<ProviderTraits>;
  /** The `scope` trait by itself, for a provider whose `describe` can fail although the credentials work. */
  scope?(signal: AbortSignal): Promise<string | undefined>;
  /** Stands in where there is no `scope`: a digest of the credentials. The same one means the same account. */
  credentialsDigest?: string;
  /** The `capacity` trait by itself, where it takes a call that a preview should not wait for. */
  capacity?(signal: AbortSignal): Promise<Record<string, string> | undefined>;
  /** Brings what can change on a live machine, such as tags, up to date. */
  update?(machine: MachineInfo, signal: AbortSignal): Promise<void>;
  /** Why the platform itself wants this machine replaced, if it does. Never because the settings changed. */
  drifted?(machine: MachineInfo): string | undefined;
  /** Why the present settings no longer want this machine, where the revision cannot show it. */
  outdated?(machine: MachineInfo): string | undefined;
  /** The end of the boot console, quoted without secrets when a join times out. */
  console?(machine: string, signal: AbortSignal): Promise<string>;
  /**
   * What the platform has announced about this owner's machines. It is called every few seconds, never in preview, and
   * repeats a notice for as long as that holds.
   */
  notices?(owner: string, signal: AbortSignal): Promise<Notice[]>;
  /**
   * Those of these free hosts of a fixed inventory that have joined some cluster already, or cannot be asked. The pool
   * creates no machine on them, and may adopt them. Read-only, and called in preview.
   */
  joinedHosts?(names: string[], signal: AbortSignal): Promise<JoinedHost[]>;
  /** Makes a joined host the owner's, and disturbs nothing on it. From then on it is listed, as `adopted`. */
  adoptHost?(request: AdoptionRequest, signal: AbortSignal): Promise<MachineInfo>;
  /** Takes the place of `delete` for an adopted machine: it is listed no longer, and runs on. */
  releaseHost?(machine: MachineInfo, signal: AbortSignal): Promise<void>;
}

/** The two ids are those that its kubelet reports in `status.nodeInfo`. `heldAs` names another pool's machine. */
export type JoinedHost =
  | { name: string; bootId: string; machineId: string; isControlPlane: boolean }
  | { name: string; heldAs: string }
  | { name: string; failure: string };

export type AdoptionRequest = Pick<MachineRequest, "name" | "owner" | "revision"> & { nodeName: string };

/** `machine` is a machine's name, and `deadline` an ISO time. */
export type Notice = { machine: string; kind: "interruption" | "rebalance" | "maintenance"; deadline?: string };

export interface HealthCheck {
  machine: MachineInfo;
  node?: V1Node;
  signal: AbortSignal;
}

export interface ProviderTraits {
  /** The settings that need a new machine when they change. Default: all of them. */
  template?: unknown;
  /** In order of preference. A machine on none of them is outdated. */
  placements?: Placement[];
  /** A fixed inventory: requests use these names, and there are no more machines than this. */
  names?: string[];
  maxNameLength?: number;
  /** `managed` means that the platform joins the machine. */
  defaultJoin?: "kubelet" | "kubeadm" | "eks" | "managed";
  /** Whether a kubelet can be upgraded where it runs. Default: true. */
  inPlace?: boolean;
  /** The account that the credentials reach. It is stored and compared, and is not part of the revision. */
  scope?: string;
  /** What a new Node has, as in its `status.capacity`, for scaling a pool up from zero. */
  capacity?: Record<string, string>;
  /**
   * The `spec.providerID` that the kubelet registers, such as `aws:///{zone}/{instanceId}`. `{name}` is the machine's
   * name, and cloud-init on the machine supplies the other two.
   */
  providerId?: string;
  /** Labels that the platform's cloud controller needs a Node to register with. */
  nodeLabels?: Record<string, string>;
  /** Whether machine names need a prefix, up to their last hyphen, that no other pool has. */
  uniqueNamePrefix?: boolean;
  /** Settings that cannot work. Refused when the property is new or changed, and a warning otherwise. */
  problems?: { property: string; reason: string }[];
  /** Settings that may not do what was meant. A warning when the property is new or changed. */
  advice?: { property: string; reason: string }[];
}

export type Placement = { zone?: string; size?: string; spot?: boolean };

export interface MachinePromise {
  name: string;
  /** The machine, not yet its Node, is up. Safe to call twice. */
  wait(signal: AbortSignal): Promise<MachineInfo>;
  cleanup(signal: AbortSignal): Promise<void>;
}

export interface MachineRequest {
  name: string;
  owner: string;
  revision: string;
  /** Without a `v`. It may have a suffix, such as `+k3s1`, where the join is k3s or RKE2. */
  version: string;
  placement?: Placement;
  /** For idempotency tokens: the same on a retry, new for another placement. */
  attempt: string;
  join: {
    server: string;
    /** PEM. */
    caCertificate: string;
    token?: string;
    /** Cloud-init user data that joins the machine. */
    userData: string;
    /** Only what a kubelet may set itself. */
    labels: Record<string, string>;
    taints: V1Taint[];
    /** The same join as a shell script for root, for a machine without cloud-init. */
    script?: string;
    /** The cluster's name at its cloud, where the join method has it. */
    clusterName?: string;
    /** The pool's `kubelet` input, for a provider that starts the kubelet itself. */
    kubelet?: {
      config?: Record<string, unknown>;
      flags?: Record<string, string>;
      approveServingCertificates?: boolean;
    };
  };
}

export interface MachineInfo {
  name: string;
  owner: string;
  revision: string;
  /** A machine that cannot be reached is `unknown`, not gone. */
  state: "creating" | "running" | "stopped" | "deleting" | "unknown";
  /** Of a `stopped` one: whether it is still shutting down, and so may still write to its volumes. */
  stopping?: boolean;
  providerId?: string;
  nodeName?: string;
  addresses?: string[];
  placement?: Placement;
  createdAt?: string;
  /** Whether it was adopted. It then has a `nodeName`. */
  adopted?: boolean;
}

export type Health = { status: "healthy" | "unhealthy" | "unknown"; reason?: string; message?: string };
