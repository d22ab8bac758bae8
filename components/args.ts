// Written by scripts/generate from the definitions of the inputs. Change those, not this file.
import type { Input } from "@pulumi/pulumi";

/** Helm releases, installed and upgraded in order and removed in reverse. */
export interface ChartSequenceArgs {
  /**
   * A kubeconfig's content, in YAML or JSON, or its path. Exec plugins, client certificates and proxies work. Default:
   * as kubectl.
   */
  kubeconfig?: Input<string>;
  /** The kubeconfig context to use. Default: the current one. */
  context?: Input<string>;
  /**
   * For charts that nodes need in order to join. While the cluster has no worker, they are installed without waiting
   * for pods and uninstalled without hooks. Default: `false`.
   */
  beforeNodes?: Input<boolean | string>;
  /** Installs the bundled `bootstrap-secrets` chart before all others: RBAC for TLS bootstrap, and tokens. */
  bootstrap?: Input<BootstrapArgs>;
  /** The charts, in the order of installation. */
  charts?: Input<Input<ChartArgs>[]>;
}

/** Google's managed service mesh on one cluster, through the fleet or a ControlPlaneRevision. */
export interface ManagedMeshArgs {
  /**
   * A kubeconfig's content, in YAML or JSON, or its path. Exec plugins, client certificates and proxies work. Default:
   * as kubectl.
   */
  kubeconfig?: Input<string>;
  /** The kubeconfig context to use. Default: the current one. */
  context?: Input<string>;
  /**
   * `automatic` has Google make the ControlPlaneRevision through the fleet. `revision` writes it directly. Default:
   * `automatic`.
   */
  mode?: Input<"automatic" | "revision">;
  /** The mesh's release channel, in `revision` mode. Default: that of `cluster`, else regular. */
  channel?: Input<"rapid" | "regular" | "stable">;
  /**
   * In `revision` mode, `connected` has Google make remote secrets for the fleet's other clusters. Default: as in
   * `asm-options`, else manual.
   */
  multiclusterMode?: Input<"manual" | "connected">;
  /**
   * In `revision` mode, asks for the managed CNI, which the managed data plane needs. Default: as in `asm-options`.
   */
  cni?: Input<boolean | string>;
  /** In `revision` mode, provisions the mesh for VPC Service Controls. Default: false. */
  vpcServiceControls?: Input<boolean | string>;
  /** In `revision` mode, makes `istio-system` if it is missing. Default: true. */
  createNamespace?: Input<boolean | string>;
  /** How long the CRD and then the revision may take, together. Default: `30m`. */
  timeout?: Input<number | string>;
  /** The GKE cluster, which `automatic` mode and `fleet` need. It is the one reached without `kubeconfig`. */
  cluster?: Input<MeshClusterArgs>;
  /** The fleet resources. In `revision` mode, there are none unless this is set. */
  fleet?: Input<MeshFleetArgs>;
}

export interface BootstrapArgs {
  /** Tokens for machines that are joined from outside. A NodePool makes its own. */
  tokens?: Input<Input<BootstrapTokenArgs>[]>;
  /**
   * The release's name in `kube-system`. A second sequence with `bootstrap` needs another. Default:
   * `bootstrap-secrets`.
   */
  name?: Input<string>;
  /**
   * Takes over a release of this name that something else installed. Without it, such a release is an error. Default:
   * `false`.
   */
  adopt?: Input<boolean | string>;
}

export interface BootstrapTokenArgs {
  /** The token, as `kubeadm token generate` prints it. */
  token: Input<string>;
  /** What the token is for. */
  description?: Input<string>;
  /** When the token stops working, in RFC 3339 form. Default: never. */
  expiration?: Input<string>;
  /** The groups that the token has besides `system:bootstrappers`. Default: the group that `kubeadm join` needs. */
  groups?: Input<Input<string>[]>;
}

export interface ChartArgs {
  /** The release's name, unique in the sequence. */
  name: Input<string>;
  /** A folder, an archive, a chart's name in `repository`, an archive's URL or an `oci://` reference. */
  chart: Input<string>;
  /** The URL of the chart repository or OCI registry that holds `chart`. */
  repository?: Input<string>;
  /** The version or range of versions of a chart from a repository or registry. Default: the newest at each run. */
  version?: Input<string>;
  /** The release's namespace, which is made if it is missing. Default: `default`. */
  namespace?: Input<string>;
  /** Values, which override those of `valuesFiles`. Always stored as a secret. */
  values?: Input<Record<string, unknown>>;
  /** Paths of YAML files with values. A later file wins. */
  valuesFiles?: Input<Input<string>[]>;
  /**
   * How long each hook, and then the workloads, may take. Also how long a pending release is waited for. Default:
   * `5m`.
   */
  timeout?: Input<number | string>;
  /** Waits until the release's workloads are ready and its Jobs have finished. Default: `true`. */
  wait?: Input<boolean | string>;
  /**
   * Takes over a release of this name that something else installed. Without it, such a release is an error. Default:
   * `false`.
   */
  adopt?: Input<boolean | string>;
  /** The login for the repository or registry. */
  credentials?: Input<ChartCredentialsArgs>;
  /** The path of the CA certificates of a private repository or registry. */
  caFile?: Input<string>;
  /** Reaches an OCI registry without TLS. Default: only for a registry on this machine that has no TLS. */
  plainHttp?: Input<boolean | string>;
  /**
   * The earlier charts that this one waits for. With an empty list it waits only for `bootstrap`. Default: every
   * earlier chart.
   */
  needs?: Input<Input<string>[]>;
}

export interface ChartCredentialsArgs {
  /** The user's name. */
  username: Input<string>;
  /** The password or access token. */
  password: Input<string>;
}

export interface MeshClusterArgs {
  /** The cluster's name. */
  name: Input<string>;
  /** The cluster's region or zone. */
  location: Input<string>;
  /** The cluster's project. Default: the Google provider's. */
  project?: Input<string>;
  /** Reaches the cluster at its private endpoint. Only without `kubeconfig` and `context`. Default: false. */
  internalIp?: Input<boolean | string>;
}

export interface MeshFleetArgs {
  /** The fleet's host project. Default: the cluster's. */
  project?: Input<string>;
  /** The id of the cluster's membership. Default: the one that the cluster has, else `<cluster>-membership`. */
  membership?: Input<string>;
  /** The membership's region, or `global`. Default: that of the one that the cluster has, else `global`. */
  membershipLocation?: Input<string>;
  /** Whether to register the cluster with the fleet. Default: if the membership is missing. */
  createMembership?: Input<boolean | string>;
  /**
   * Whether to enable the fleet's `servicemesh` feature. It is never disabled again. Default: if the feature is
   * missing.
   */
  createFeature?: Input<boolean | string>;
  /** Sets the membership's mesh management: automatic, or manual in `revision` mode. Default: `true`. */
  setManagement?: Input<boolean | string>;
}
