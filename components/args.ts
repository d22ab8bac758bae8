// Written by scripts/generate from the definitions of the inputs. Change those, not this file.
import type { Input } from "@pulumi/pulumi";
import type { HealthHook, MachineHook } from "../lifecycle/model/hooks.js";

/** Keeps `size` healthy machines in the cluster, and upgrades them. */
export interface NodePoolArgs {
  /**
   * A kubeconfig's content, in YAML or JSON, or its path. Exec plugins, client certificates and proxies work. Default:
   * as kubectl.
   */
  kubeconfig?: Input<string>;
  /** The kubeconfig context to use. Default: the current one. */
  context?: Input<string>;
  /** How many machines the pool keeps. With `autoscaling`, only its first size. */
  size: Input<number | string>;
  /**
   * The kubelet's version. `"1.34"` accepts any patch, for images that bring their own kubelet. With `join.k3s` or
   * `join.rke2` it may name a release, such as `"v1.34.3+k3s1"`.
   */
  version: Input<string>;
  /** Where machines come from: exactly one provider. */
  machine: Input<MachineSettingsArgs>;
  /** Settings of the kubelet. Changing them replaces machines. */
  kubelet?: Input<KubeletSettingsArgs>;
  /** How machines join: exactly one method. Changing it replaces machines. Default: the provider's. */
  join?: Input<JoinArgs>;
  /** Labels of each Node, changed on live Nodes. Labels set by others stay. */
  labels?: Input<Record<string, Input<string | boolean | number>>>;
  /** Annotations of each Node, changed on live Nodes. Annotations set by others stay. */
  annotations?: Input<Record<string, Input<string | boolean | number>>>;
  /** Taints of each Node, changed on live Nodes. Taints set by others stay. */
  taints?: Input<Input<TaintArgs>[]>;
  /** Taints that a Node registers with, for a component such as a CNI agent to remove. They are never added again. */
  startupTaints?: Input<Input<TaintArgs>[]>;
  /** How changes are rolled out. */
  rollout?: Input<RolloutArgs>;
  /** How Nodes are drained. */
  drain?: Input<DrainArgs>;
  /** When a machine is repaired. */
  health?: Input<HealthPolicyArgs>;
  /** A script that each machine runs, drained, whenever this input changes. A new one runs it before it serves. */
  patch?: Input<PatchArgs>;
  /** Your own code. A failing join or drain hook stops the rollout. Editing a hook replaces nothing. */
  hooks?: Input<HooksArgs>;
  /** Publishes the applied spec in the cluster, for `muster agent`. `autoscaling` implies it. Default: `false`. */
  agent?: Input<boolean | string>;
  /** Publishes the pool's secret inputs with that spec. Default: `false`. */
  agentSecrets?: Input<boolean | string>;
  /** Other Nodes whose pods this pool takes. They are drained and stay cordoned, and are never deleted. */
  takeOver?: Input<TakeOverArgs>;
  /** Lets cluster-autoscaler set the size, through `muster agent`. */
  autoscaling?: Input<AutoscalingArgs>;
}

/** One standalone machine, provisioned, joined, repaired and drained like those of a pool. */
export interface MachineArgs {
  /**
   * A kubeconfig's content, in YAML or JSON, or its path. Exec plugins, client certificates and proxies work. Default:
   * as kubectl.
   */
  kubeconfig?: Input<string>;
  /** The kubeconfig context to use. Default: the current one. */
  context?: Input<string>;
  /**
   * The kubelet's version. `"1.34"` accepts any patch, for images that bring their own kubelet. With `join.k3s` or
   * `join.rke2` it may name a release, such as `"v1.34.3+k3s1"`.
   */
  version: Input<string>;
  /** Where machines come from: exactly one provider. */
  machine: Input<MachineSettingsArgs>;
  /** Settings of the kubelet. Changing them replaces machines. */
  kubelet?: Input<KubeletSettingsArgs>;
  /** How machines join: exactly one method. Changing it replaces machines. Default: the provider's. */
  join?: Input<JoinArgs>;
  /** Labels of each Node, changed on live Nodes. Labels set by others stay. */
  labels?: Input<Record<string, Input<string | boolean | number>>>;
  /** Annotations of each Node, changed on live Nodes. Annotations set by others stay. */
  annotations?: Input<Record<string, Input<string | boolean | number>>>;
  /** Taints of each Node, changed on live Nodes. Taints set by others stay. */
  taints?: Input<Input<TaintArgs>[]>;
  /** Taints that a Node registers with, for a component such as a CNI agent to remove. They are never added again. */
  startupTaints?: Input<Input<TaintArgs>[]>;
  /** How changes are rolled out. */
  rollout?: Input<RolloutArgs>;
  /** How Nodes are drained. */
  drain?: Input<DrainArgs>;
  /** When a machine is repaired. */
  health?: Input<HealthPolicyArgs>;
  /** A script that each machine runs, drained, whenever this input changes. A new one runs it before it serves. */
  patch?: Input<PatchArgs>;
  /** Your own code. A failing join or drain hook stops the rollout. Editing a hook replaces nothing. */
  hooks?: Input<HooksArgs>;
  /** Publishes the applied spec in the cluster, for `muster agent`. `autoscaling` implies it. Default: `false`. */
  agent?: Input<boolean | string>;
  /** Publishes the pool's secret inputs with that spec. Default: `false`. */
  agentSecrets?: Input<boolean | string>;
}

/** Runs `muster agent`, which repairs and scales the pools that have `agent` or `autoscaling`. */
export interface AgentArgs {
  /**
   * A kubeconfig's content, in YAML or JSON, or its path. Exec plugins, client certificates and proxies work. Default:
   * as kubectl.
   */
  kubeconfig?: Input<string>;
  /** The kubeconfig context to use. Default: the current one. */
  context?: Input<string>;
  /** An image built from Muster's Dockerfile. Without it, a `LocalCluster` runs the agent on this computer. */
  image?: Input<string>;
  /** Secrets in `namespace` for pulling the image. */
  imagePullSecrets?: Input<Input<string>[]>;
  /** Where the pods run. It is created if it is missing. Default: `muster-system`. */
  namespace?: Input<string>;
  /** How many pods there are. One leads, and the others stand by. Default: `2`. */
  replicas?: Input<number | string>;
  /** Serves cluster-autoscaler, with mutual TLS. */
  autoscaler?: Input<AgentAutoscalerArgs>;
  /** For a cloud identity, such as `eks.amazonaws.com/role-arn`. */
  serviceAccountAnnotations?: Input<Record<string, Input<string | boolean | number>>>;
  /** More labels of the pods, such as `azure.workload.identity/use`. */
  podLabels?: Input<Record<string, Input<string | boolean | number>>>;
  /** Environment variables. They are kept in a Secret. */
  env?: Input<Record<string, Input<string | boolean | number>>>;
  /** A Secret in `namespace` whose keys become environment variables. */
  envSecret?: Input<string>;
  /** A Secret in `namespace` that is mounted as `~/.ssh`, with keys such as `id_ed25519` and `known_hosts`. */
  sshSecret?: Input<string>;
  /** Labels of the Nodes that the pods may run on. */
  nodeSelector?: Input<Record<string, Input<string | boolean | number>>>;
  /** `NoSchedule` taints that the pods tolerate. */
  tolerations?: Input<Input<AgentTolerationArgs>[]>;
  /** Lets the agent run the privileged pods that upgrade in place, where a provider has no `run`. Default: `false`. */
  allowInPlace?: Input<boolean | string>;
  /** Lets the agent approve certificates, for pools with `kubelet.approveServingCertificates`. Default: `false`. */
  allowServingCertificates?: Input<boolean | string>;
  /** How long to wait for the pods. It is not waited for with `0s`, or while no worker is Ready. Default: `5m`. */
  timeout?: Input<number | string>;
}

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
   * `automatic` has Google create the ControlPlaneRevision through the fleet. `revision` writes it directly. Default:
   * `automatic`.
   */
  mode?: Input<"automatic" | "revision">;
  /** The mesh's release channel, in `revision` mode. Default: that of `cluster`, else regular. */
  channel?: Input<"rapid" | "regular" | "stable">;
  /**
   * In `revision` mode, `connected` has Google create remote secrets for the fleet's other clusters. Default: as in
   * `asm-options`, else manual.
   */
  multiclusterMode?: Input<"manual" | "connected">;
  /**
   * In `revision` mode, asks for the managed CNI, which the managed data plane needs. Default: as in `asm-options`.
   */
  cni?: Input<boolean | string>;
  /** In `revision` mode, provisions the mesh for VPC Service Controls. Default: false. */
  vpcServiceControls?: Input<boolean | string>;
  /** In `revision` mode, creates `istio-system` if it is missing. Default: true. */
  createNamespace?: Input<boolean | string>;
  /** How long to wait in total for Google to install the CRD and reconcile the revision. Default: `30m`. */
  timeout?: Input<number | string>;
  /** The GKE cluster, which `automatic` mode and `fleet` need. Without `kubeconfig`, Muster connects to it. */
  cluster?: Input<MeshClusterArgs>;
  /** The fleet resources. In `revision` mode, there are none unless this is set. */
  fleet?: Input<MeshFleetArgs>;
}

/** A real Kubernetes control plane on this machine. */
export interface LocalClusterArgs {
  /**
   * The version of the control plane. Changing it restarts the control plane on the same data. Default: 1.34.3 for a
   * new cluster.
   */
  version?: Input<string>;
  /** Needs no root and listens on loopback only, but takes simulated machines only. Default: `false`. */
  simulated?: Input<boolean | string>;
  /**
   * False leaves machines NotReady until something copies /etc/cni/muster.conflist into /etc/cni/net.d. Default:
   * `true`.
   */
  cni?: Input<boolean | string>;
}

export interface MachineSettingsArgs {
  /** Machines on this computer, for a `LocalCluster`. */
  local?: Input<LocalMachineArgs>;
  /** Hosts that you already have, reached over SSH. */
  ssh?: Input<SshMachineArgs>;
  /** Amazon EC2 instances. */
  aws?: Input<AwsMachineArgs>;
  /** Google Compute Engine instances. */
  gcp?: Input<GcpMachineArgs>;
  /** Azure virtual machines. */
  azure?: Input<AzureMachineArgs>;
  /** Machines of the AKS Machine API. Experimental. */
  aks?: Input<AksMachineArgs>;
  /** Hetzner Cloud servers. */
  hetzner?: Input<HetznerMachineArgs>;
  /** Your own provider. */
  custom?: Input<CustomMachineArgs>;
}

export interface LocalMachineArgs {
  /** Made-up zones to spread the machines over. Each Node is labelled with its own. */
  zones?: Input<Input<string | boolean | number>[]>;
  /** Machines that kwok simulates, with no kubelet and no containers. They need no root, and scale to thousands. */
  simulated?: Input<LocalSimulationArgs>;
}

export interface LocalSimulationArgs {
  /** How long a machine takes from its request to a Ready Node. Default: 0s. */
  boot?: Input<number | string>;
  /** How long a pod takes from being scheduled to being Ready. Default: 0s. */
  podStart?: Input<number | string>;
  /** How long a deleted pod takes to terminate. Default: 0s. */
  podStop?: Input<number | string>;
}

export interface SshMachineArgs {
  /** The hosts, in the order they are used. A host's own settings override the shared ones. */
  hosts: Input<Input<SshHostArgs>[]>;
  /** The port of sshd. Default: 22. */
  port?: Input<number | string>;
  /** The user to log in as. Default: root. */
  user?: Input<string>;
  /** A private key, or the path of one. Default: the usual files in ~/.ssh, unless `password` or `agent` is set. */
  privateKey?: Input<string>;
  /** The private key's passphrase. */
  passphrase?: Input<string | boolean | number>;
  /** The user's password. */
  password?: Input<string | boolean | number>;
  /** Whether to use the agent at `SSH_AUTH_SOCK`. Default: true, unless there is a private key or a password. */
  agent?: Input<boolean | string>;
  /** Whether to become root with sudo. Default: true, except for root. */
  sudo?: Input<boolean | string>;
  /** The password for sudo, if it asks for one. Default: password. */
  sudoPassword?: Input<string | boolean | number>;
  /**
   * Lines in the format of `known_hosts`, or the path of such a file. Default: ~/.ssh/known_hosts and
   * /etc/ssh/ssh_known_hosts.
   */
  knownHosts?: Input<string>;
  /** A host to connect through. It shares the user and the key unless it has its own, but no password. */
  bastion?: Input<SshBastionArgs>;
  /** How long a host may take to answer. Default: 10s. */
  connectTimeout?: Input<number | string>;
  /**
   * Hosts that are Nodes of this cluster already become the pool's machines, with no drain and no restart. An adopted
   * host is never reset: when it leaves the pool, it stays joined and running. Default: false.
   */
  adopt?: Input<boolean | string>;
  /** The preflight checks to skip on a new host. */
  ignorePreflight?: Input<Input<"apiServer" | "clock" | "containerd" | "disk">[]>;
  /** Shell commands that run as root when a host leaves, to undo what a join script did. */
  resetCommands?: Input<Input<string>[]>;
}

export interface SshHostArgs {
  /** A host name or an IP address. */
  address: Input<string>;
  /** The machine's name. Default: the address, with dashes for its dots. */
  name?: Input<string>;
  /** The host's public key, or its SHA256 fingerprint. Default: from knownHosts. */
  hostKey?: Input<string>;
  /** The port of sshd. Default: 22. */
  port?: Input<number | string>;
  /** The user to log in as. Default: root. */
  user?: Input<string>;
  /** A private key, or the path of one. Default: the usual files in ~/.ssh, unless `password` or `agent` is set. */
  privateKey?: Input<string>;
  /** The private key's passphrase. */
  passphrase?: Input<string | boolean | number>;
  /** The user's password. */
  password?: Input<string | boolean | number>;
  /** Whether to use the agent at `SSH_AUTH_SOCK`. Default: true, unless there is a private key or a password. */
  agent?: Input<boolean | string>;
  /** Whether to become root with sudo. Default: true, except for root. */
  sudo?: Input<boolean | string>;
  /** The password for sudo, if it asks for one. Default: password. */
  sudoPassword?: Input<string | boolean | number>;
}

export interface SshBastionArgs {
  /** A host name or an IP address. */
  address: Input<string>;
  /** The host's public key, or its SHA256 fingerprint. Default: from knownHosts. */
  hostKey?: Input<string>;
  /** The port of sshd. Default: 22. */
  port?: Input<number | string>;
  /** The user to log in as. Default: root. */
  user?: Input<string>;
  /** A private key, or the path of one. Default: the usual files in ~/.ssh, unless `password` or `agent` is set. */
  privateKey?: Input<string>;
  /** The private key's passphrase. */
  passphrase?: Input<string | boolean | number>;
  /** The user's password. */
  password?: Input<string | boolean | number>;
  /** Whether to use the agent at `SSH_AUTH_SOCK`. Default: true, unless there is a private key or a password. */
  agent?: Input<boolean | string>;
}

export interface AwsMachineArgs {
  /** The region of the instances. Default: `aws:region`, else `AWS_REGION` or `AWS_DEFAULT_REGION`. */
  region?: Input<string>;
  /**
   * The profile in the shared AWS files whose credentials are used. Default: the stack's `aws:` settings, else the
   * usual credential chain.
   */
  profile?: Input<string>;
  /** The AMI. Required unless the launch template has one. */
  imageId?: Input<string>;
  /** Instance types in order of preference; the rest are fallbacks. Required unless the launch template has one. */
  instanceTypes?: Input<Input<string>[]>;
  /** The subnets, over whose zones the machines are spread. Default: the launch template's, else the default VPC. */
  subnetIds?: Input<Input<string>[]>;
  /** A launch template to start from. The other settings and Muster's user data take precedence. */
  launchTemplate?: Input<AwsLaunchTemplateArgs>;
  /** The name or ARN of the IAM instance profile. */
  instanceProfile?: Input<string>;
  /** The security groups. Default: the launch template's, else the VPC's default group. */
  securityGroupIds?: Input<Input<string>[]>;
  /** The EC2 key pair that may log in over SSH. */
  keyName?: Input<string>;
  /** The root volume, where it differs from the launch template's or the image's. */
  disk?: Input<AwsDiskArgs>;
  /** Access to the instance metadata service. */
  metadata?: Input<AwsMetadataArgs>;
  /**
   * Whether to ask for spot machines, which the cloud may reclaim. Changing it replaces the machines. Default: false.
   */
  spot?: Input<boolean | string>;
  /**
   * With `spot`, whether to use on-demand machines where there is no spot machine of any listed size. Default: true.
   */
  onDemandFallback?: Input<boolean | string>;
  /** The URL of an SQS queue to which EventBridge sends EC2's spot interruption warnings. Only Muster may read it. */
  interruptionQueue?: Input<string>;
  /** Tags for each instance, its volumes and its network interface. They change on live machines. */
  tags?: Input<Record<string, Input<string | boolean | number>>>;
  /** Another URL for the EC2 API. It needs static credentials, in the stack or the environment. */
  endpoint?: Input<string>;
}

export interface AwsLaunchTemplateArgs {
  /** The id of the launch template. */
  id?: Input<string>;
  /** The name of the launch template, in place of its id. */
  name?: Input<string>;
  /**
   * A version number, `$Latest` or `$Default`. The machines are replaced when it resolves to another version. Default:
   * `$Default`.
   */
  version?: Input<string | boolean | number>;
}

export interface AwsDiskArgs {
  /** The size in GiB. */
  sizeGb?: Input<number | string>;
  /** The EBS volume type. */
  type?: Input<"gp3" | "gp2" | "io1" | "io2" | "standard">;
  /** Provisioned IOPS, for `gp3`, `io1` and `io2`. */
  iops?: Input<number | string>;
  /** Provisioned throughput in MiB/s, for `gp3`. */
  throughput?: Input<number | string>;
  /** Whether the volume is encrypted. */
  encrypted?: Input<boolean | string>;
  /** The KMS key to encrypt the volume with. */
  kmsKeyId?: Input<string>;
}

export interface AwsMetadataArgs {
  /** Whether only IMDSv2 is served. Default: the launch template's, else true. */
  requireTokens?: Input<boolean | string>;
  /** The IMDSv2 hop limit. With 1, pods off the host network cannot reach it; with 2 they can. */
  hopLimit?: Input<number | string>;
}

export interface GcpMachineArgs {
  /** The ID of the project that holds the machines. Default: `gcp:project`, else `GOOGLE_PROJECT` and its synonyms. */
  project?: Input<string>;
  /**
   * The zones to use. Adding one replaces nothing; removing one replaces the machines in it. Default: every zone of
   * `region`, else `gcp:zone`, else every zone of `gcp:region`.
   */
  zones?: Input<Input<string>[]>;
  /** A region, all of whose zones are used when `zones` is not set. */
  region?: Input<string>;
  /**
   * Machine types in order of preference; the rest are fallbacks. Adding one replaces nothing. Default: the instance
   * template's.
   */
  machineTypes?: Input<Input<string>[]>;
  /**
   * The boot image or image family, as a path, URL or name. It must run cloud-init. Default: the instance template's.
   */
  image?: Input<string>;
  /** A global or regional instance template to start from. The settings here override it. */
  instanceTemplate?: Input<string>;
  /**
   * The VPC network, as a name, path or URL. Default: the subnetwork's, else the instance template's, else `default`.
   */
  network?: Input<string>;
  /** The subnetwork, as a name, path or URL. One in a shared VPC needs its path. */
  subnetwork?: Input<string>;
  /**
   * Whether a machine gets an external address. Without one it needs Cloud NAT to download anything. Default: the
   * instance template's, else false.
   */
  publicIp?: Input<boolean | string>;
  /**
   * Whether a machine may send and receive packets for other addresses, as routed pod networks need. Default: the
   * instance template's, else false.
   */
  canIpForward?: Input<boolean | string>;
  /** Network tags for firewall rules and routes, added to the instance template's. */
  networkTags?: Input<Input<string>[]>;
  /**
   * The email address of the service account that machines run as, with the `cloud-platform` scope. Default: the
   * instance template's, else none.
   */
  serviceAccount?: Input<string>;
  /** The boot disk, which is deleted with its machine. */
  disk?: Input<GcpDiskArgs>;
  /** Instance metadata, added to the instance template's. */
  metadata?: Input<Record<string, Input<string | boolean | number>>>;
  /**
   * Whether to ask for spot machines, which the cloud may reclaim. Changing it replaces the machines. Default: false.
   */
  spot?: Input<boolean | string>;
  /**
   * With `spot`, whether to use on-demand machines where there is no spot machine of any listed size. Default: true.
   */
  onDemandFallback?: Input<boolean | string>;
  /** Instance labels, added to `gcp:defaultLabels`. Changed on live machines. */
  labels?: Input<Record<string, Input<string | boolean | number>>>;
  /**
   * The service account that Muster impersonates to call Compute Engine. Default: `gcp:impersonateServiceAccount`,
   * else `GOOGLE_IMPERSONATE_SERVICE_ACCOUNT`.
   */
  impersonateServiceAccount?: Input<string>;
  /** Another address for the Compute Engine API. It needs an access token or a service account key. */
  endpoint?: Input<string>;
}

export interface GcpDiskArgs {
  /** The size in GB. Default: the instance template's, else 50 or the image's size if that is more. */
  sizeGb?: Input<number | string>;
  /**
   * The disk type, such as `pd-balanced` or `hyperdisk-balanced`. Default: the instance template's, else Google's
   * choice for the machine type.
   */
  type?: Input<string>;
}

export interface AzureMachineArgs {
  /** The resource group that holds the machines. It must exist. */
  resourceGroup: Input<string>;
  /** The region of the machines, which must be the subnet's. Default: `azure-native:location`, else `ARM_LOCATION`. */
  location?: Input<string>;
  /** The subnet that each machine's network interface joins. */
  subnetId: Input<string>;
  /** A Linux image that runs cloud-init: `publisher:offer:sku:version`, or the id of an image. */
  image: Input<string>;
  /** The purchase plan, for a Marketplace image that has one. */
  plan?: Input<AzurePlanArgs>;
  /** Virtual machine sizes in order of preference. The next is tried when Azure has no capacity for one. */
  sizes: Input<Input<string>[]>;
  /** The availability zones to spread machines over. Default: no zone. */
  zones?: Input<Input<string | boolean | number>[]>;
  /**
   * Whether to ask for spot machines, which the cloud may reclaim. Changing it replaces the machines. Default: false.
   */
  spot?: Input<boolean | string>;
  /**
   * With `spot`, whether to use on-demand machines where there is no spot machine of any listed size. Default: true.
   */
  onDemandFallback?: Input<boolean | string>;
  /** Tags for each machine. They are changed on live machines, and tags set by others stay. */
  tags?: Input<Record<string, Input<string | boolean | number>>>;
  /** The administrator's public key, which Azure requires. Muster itself never logs in. */
  sshPublicKey: Input<string>;
  /** The administrator's user name. Default: `azureuser`. */
  adminUsername?: Input<string>;
  /** The operating system's disk, which is deleted with the machine. */
  disk?: Input<AzureDiskArgs>;
  /** The user-assigned managed identities of each machine. */
  identityIds?: Input<Input<string>[]>;
  /** A network security group for each machine's network interface. */
  networkSecurityGroupId?: Input<string>;
  /** The application security groups that each machine joins. */
  applicationSecurityGroupIds?: Input<Input<string>[]>;
  /** The load balancer backend pools that each machine joins. */
  backendPoolIds?: Input<Input<string>[]>;
  /** Whether each machine gets a public address, which is deleted with it. Default: false. */
  publicIp?: Input<boolean | string>;
  /** Whether a machine may carry traffic for other addresses, as routed pod networks need. Default: false. */
  ipForwarding?: Input<boolean | string>;
  /** Whether to use accelerated networking. Every listed size must support it. Default: false. */
  acceleratedNetworking?: Input<boolean | string>;
  /** Whether to turn on Secure Boot and a virtual TPM. Default: false. */
  trustedLaunch?: Input<boolean | string>;
  /** Whether the host encrypts temporary disks and disk caches. Default: false. */
  encryptionAtHost?: Input<boolean | string>;
  /**
   * The subscription that holds the machines. Default: `azure-native:subscriptionId`, else `ARM_SUBSCRIPTION_ID`, else
   * the subnet's.
   */
  subscriptionId?: Input<string>;
  /** Which of Azure's clouds to use. Default: `azure-native:environment`, else `ARM_ENVIRONMENT`, else `public`. */
  environment?: Input<"public" | "usgovernment" | "china">;
  /** Another URL for Azure Resource Manager. It is sent the token in `MUSTER_AZURE_ACCESS_TOKEN`, and no other. */
  endpoint?: Input<string>;
  /** The CA certificate, as PEM, to trust when calling Azure Resource Manager or `endpoint`. */
  endpointCaCertificate?: Input<string>;
}

export interface AzurePlanArgs {
  /** The publisher's id. */
  publisher: Input<string>;
  /** The offer's id. */
  product: Input<string>;
  /** The plan's id. */
  name: Input<string>;
}

export interface AzureDiskArgs {
  /** The size in GiB. Default: the image's. */
  sizeGb?: Input<number | string>;
  /** The kind of managed disk, or `Ephemeral` for the host's own storage. Default: Azure's choice for the size. */
  type?: Input<"Premium_LRS" | "Premium_ZRS" | "StandardSSD_LRS" | "StandardSSD_ZRS" | "Standard_LRS" | "Ephemeral">;
  /** A disk encryption set, to encrypt the disk with your own key. */
  encryptionSetId?: Input<string>;
}

export interface AksMachineArgs {
  /** The resource group of the cluster, not that of its nodes. */
  resourceGroup: Input<string>;
  /** The name of the AKS cluster. */
  cluster: Input<string>;
  /** An agent pool of the cluster whose mode is `Machines`. Several Muster pools can share one. */
  agentPool: Input<string>;
  /** Virtual machine sizes in order of preference. The next is tried when Azure has no capacity for one. */
  sizes: Input<Input<string>[]>;
  /** The availability zones to spread machines over. Default: no zone. */
  zones?: Input<Input<string | boolean | number>[]>;
  /**
   * Whether to ask for spot machines, which the cloud may reclaim. Changing it replaces the machines. Default: false.
   */
  spot?: Input<boolean | string>;
  /**
   * With `spot`, whether to use on-demand machines where there is no spot machine of any listed size. Default: true.
   */
  onDemandFallback?: Input<boolean | string>;
  /** Tags for each machine. They are changed on live machines, and tags set by others stay. */
  tags?: Input<Record<string, Input<string | boolean | number>>>;
  /** The Linux distribution, such as `Ubuntu2404` or `AzureLinux`. AKS chooses the image. Default: `Ubuntu`. */
  osSku?: Input<string>;
  /** The operating system's disk. */
  disk?: Input<AksDiskArgs>;
  /** `System` machines are preferred by the cluster's own pods. Default: `User`. */
  mode?: Input<"User" | "System">;
  /** The subnet of the machines. Default: the cluster's. */
  subnetId?: Input<string>;
  /** The subnet of their pods, in a cluster that has one for pods. */
  podSubnetId?: Input<string>;
  /** Whether to use a FIPS-enabled image. Default: false. */
  fips?: Input<boolean | string>;
  /** Whether the host encrypts temporary disks and disk caches. Default: false. */
  encryptionAtHost?: Input<boolean | string>;
  /**
   * The subscription that holds the machines. Default: `azure-native:subscriptionId`, else `ARM_SUBSCRIPTION_ID`, else
   * the subnet's.
   */
  subscriptionId?: Input<string>;
  /** Which of Azure's clouds to use. Default: `azure-native:environment`, else `ARM_ENVIRONMENT`, else `public`. */
  environment?: Input<"public" | "usgovernment" | "china">;
  /** Another URL for Azure Resource Manager. It is sent the token in `MUSTER_AZURE_ACCESS_TOKEN`, and no other. */
  endpoint?: Input<string>;
  /** The CA certificate, as PEM, to trust when calling Azure Resource Manager or `endpoint`. */
  endpointCaCertificate?: Input<string>;
}

export interface AksDiskArgs {
  /** The size in GiB. Default: AKS's choice for the size. */
  sizeGb?: Input<number | string>;
  /** A managed disk, or the host's own storage. Default: `Ephemeral` where the size has room for it. */
  type?: Input<"Managed" | "Ephemeral">;
}

export interface HetznerMachineArgs {
  /** Server types of one architecture, in order of preference; the rest are fallbacks. Adding one replaces nothing. */
  serverTypes: Input<Input<string>[]>;
  /** The locations to spread machines over. Adding one replaces nothing; removing one replaces the machines in it. */
  locations: Input<Input<string>[]>;
  /** The name of one of Hetzner's images, or the ID of a snapshot. It must run cloud-init. */
  image: Input<string | number>;
  /** The private network that machines are attached to. */
  networkId?: Input<string | number>;
  /** The firewalls that are applied to each machine's public interface. */
  firewallIds?: Input<Input<string | number>[]>;
  /** A spread placement group. It holds 10 servers, including those of a surge. */
  placementGroupId?: Input<string | number>;
  /**
   * The names or IDs of the project's SSH keys that may log in as root. Default: none, and Hetzner emails a root
   * password for each machine.
   */
  sshKeys?: Input<Input<string | number>[]>;
  /** Whether a machine gets a public IPv4 address. Default: true. */
  publicIpv4?: Input<boolean | string>;
  /** Whether a machine gets a public IPv6 network. Default: true. */
  publicIpv6?: Input<boolean | string>;
  /** Server labels. Changed on live machines. */
  labels?: Input<Record<string, Input<string | boolean | number>>>;
  /**
   * An API token with read and write access to the project. A new one replaces nothing. Default: `hcloud:token`, else
   * `HCLOUD_TOKEN`.
   */
  token?: Input<string>;
  /**
   * Another address for the API, including `/v1`. Default: `hcloud:endpoint`, else `HCLOUD_ENDPOINT`, else Hetzner's.
   */
  endpoint?: Input<string>;
}

export interface CustomMachineArgs {
  /** A path from the project, or a package, whose default export is `(config) => MachineProvider`. */
  module: Input<string>;
  /** What that function is called with. Any change replaces machines, unless `describe` gives a template. */
  config?: unknown;
}

export interface KubeletSettingsArgs {
  /** KubeletConfiguration fields, such as `maxPods`. */
  config?: Input<Record<string, unknown>>;
  /** More command-line flags, by name. */
  flags?: Input<Record<string, Input<string | boolean | number>>>;
  /**
   * Approves a kubelet's request for a serving certificate, for its own name and addresses only, so that
   * metrics-server can verify it. New machines get `serverTLSBootstrap`. Changing it replaces no machine. Default:
   * false.
   */
  approveServingCertificates?: Input<boolean | string>;
}

export interface JoinArgs {
  /** Plain TLS bootstrap: the kubelet joins with a token of its own. */
  kubelet?: Input<KubeletJoinArgs>;
  /** `kubeadm join`, for a cluster that kubeadm created. */
  kubeadm?: Input<KubeadmJoinArgs>;
  /** nodeadm, on the Amazon Linux 2023 images for EKS. */
  eks?: Input<EksJoinArgs>;
  /** The k3s agent, for a k3s cluster. */
  k3s?: Input<K3sJoinArgs>;
  /** The RKE2 agent, for an RKE2 cluster. */
  rke2?: Input<Rke2JoinArgs>;
  /** Your own script, for any other distribution. */
  script?: Input<ScriptJoinArgs>;
}

export interface KubeletJoinArgs {
  /** The API server's address as machines reach it. Default: from kube-public/cluster-info, else the kubeconfig. */
  server?: Input<string>;
  /**
   * The cluster's certificate authority, as PEM or as the base64 of it. Default: from kube-public/cluster-info, else
   * the kubeconfig.
   */
  caCertificate?: Input<string>;
  /** Shell commands that run as root before the join. A failure stops it. */
  before?: Input<Input<string>[]>;
  /** Shell commands that run as root after the join. */
  after?: Input<Input<string>[]>;
  /**
   * Where machines download Kubernetes binaries and their checksums. It needs the same layout as the default. Default:
   * https://dl.k8s.io/release.
   */
  mirror?: Input<string>;
  /** The pause image. It has no effect if the machine has a custom containerd configuration. Default: containerd's. */
  sandboxImage?: Input<string>;
  /**
   * Whether a machine needs the reference CNI plugins. Turn it off where they cannot be installed and the network
   * plugin installs its own. Changing it replaces no machine. Default: true.
   */
  cniPlugins?: Input<boolean | string>;
  /** What a Node is named after. Default: machine. */
  nodeName?: Input<"machine" | "hostname" | "fqdn">;
}

export interface KubeadmJoinArgs {
  /** The API server's address as machines reach it. Default: from kube-public/cluster-info, else the kubeconfig. */
  server?: Input<string>;
  /**
   * The cluster's certificate authority, as PEM or as the base64 of it. Default: from kube-public/cluster-info, else
   * the kubeconfig.
   */
  caCertificate?: Input<string>;
  /** Shell commands that run as root before the join. A failure stops it. */
  before?: Input<Input<string>[]>;
  /** Shell commands that run as root after the join. */
  after?: Input<Input<string>[]>;
  /**
   * Where machines download Kubernetes binaries and their checksums. It needs the same layout as the default. Default:
   * https://dl.k8s.io/release.
   */
  mirror?: Input<string>;
  /** The pause image. It has no effect if the machine has a custom containerd configuration. Default: containerd's. */
  sandboxImage?: Input<string>;
  /**
   * Whether a machine needs the reference CNI plugins. Turn it off where they cannot be installed and the network
   * plugin installs its own. Changing it replaces no machine. Default: true.
   */
  cniPlugins?: Input<boolean | string>;
  /** What a Node is named after. Default: machine. */
  nodeName?: Input<"machine" | "hostname" | "fqdn">;
  /** The version of kubeadm, which may be newer than the kubelet's. Default: the control plane's minor version. */
  kubeadmVersion?: Input<string>;
  /** kubeadm's preflight checks whose errors are only warnings, such as `SystemVerification`. */
  ignorePreflightErrors?: Input<Input<string>[]>;
}

export interface EksJoinArgs {
  /** The API server's address as machines reach it. Default: from kube-public/cluster-info, else the kubeconfig. */
  server?: Input<string>;
  /**
   * The cluster's certificate authority, as PEM or as the base64 of it. Default: from kube-public/cluster-info, else
   * the kubeconfig.
   */
  caCertificate?: Input<string>;
  /** Shell commands that run as root before the join. A failure stops it. */
  before?: Input<Input<string>[]>;
  /** Shell commands that run as root after the join. */
  after?: Input<Input<string>[]>;
  /** The name of the EKS cluster. */
  clusterName: Input<string>;
  /** The cluster's Service CIDR. */
  serviceCidr: Input<string>;
  /** Feature gates of nodeadm, such as `InstanceIdNodeName`. */
  featureGates?: Input<Record<string, Input<boolean | string>>>;
}

export interface K3sJoinArgs {
  /** A server's address as machines reach it. Default: from kube-public/cluster-info, else the kubeconfig. */
  server?: Input<string>;
  /**
   * The cluster's certificate authority, as PEM or as the base64 of it. Default: from kube-public/cluster-info, else
   * the kubeconfig.
   */
  caCertificate?: Input<string>;
  /** Shell commands that run as root before the join. A failure stops it. */
  before?: Input<Input<string>[]>;
  /** Shell commands that run as root after the join. */
  after?: Input<Input<string>[]>;
  /**
   * The cluster's agent token. A server token is refused. Changing it replaces no machine. Default: a short-lived
   * bootstrap token for each machine.
   */
  agentToken?: Input<string>;
  /** More options of the agent, as in its `config.yaml`, such as `kube-proxy-arg`. */
  config?: Input<Record<string, unknown>>;
  /**
   * Where machines download releases and their checksums. It needs the same layout as the default. Default:
   * https://github.com/k3s-io/k3s/releases/download.
   */
  mirror?: Input<string>;
  /** What a Node is named after. Default: machine. */
  nodeName?: Input<"machine" | "hostname" | "fqdn">;
}

export interface Rke2JoinArgs {
  /**
   * A server's registration address as machines reach it, such as `https://10.0.0.1:9345`. Default: the API server's
   * host, at port 9345.
   */
  server?: Input<string>;
  /**
   * The cluster's certificate authority, as PEM or as the base64 of it. Default: from kube-public/cluster-info, else
   * the kubeconfig.
   */
  caCertificate?: Input<string>;
  /** Shell commands that run as root before the join. A failure stops it. */
  before?: Input<Input<string>[]>;
  /** Shell commands that run as root after the join. */
  after?: Input<Input<string>[]>;
  /**
   * The cluster's agent token. A server token is refused. Changing it replaces no machine. Default: a short-lived
   * bootstrap token for each machine.
   */
  agentToken?: Input<string>;
  /** More options of the agent, as in its `config.yaml`, such as `kube-proxy-arg`. */
  config?: Input<Record<string, unknown>>;
  /**
   * Where machines download releases and their checksums. It needs the same layout as the default. Default:
   * https://github.com/rancher/rke2/releases/download.
   */
  mirror?: Input<string>;
  /** What a Node is named after. Default: machine. */
  nodeName?: Input<"machine" | "hostname" | "fqdn">;
}

export interface ScriptJoinArgs {
  /** The API server's address as machines reach it. Default: from kube-public/cluster-info, else the kubeconfig. */
  server?: Input<string>;
  /**
   * The cluster's certificate authority, as PEM or as the base64 of it. Default: from kube-public/cluster-info, else
   * the kubeconfig.
   */
  caCertificate?: Input<string>;
  /** Shell commands that run as root before the join. A failure stops it. */
  before?: Input<Input<string>[]>;
  /** Shell commands that run as root after the join. */
  after?: Input<Input<string>[]>;
  /** A script for root, with placeholders such as `{{server}}` and `{{token}}`. */
  template: Input<string>;
  /**
   * The filled-in template is the user data itself, for an image that reads its own format. Default: true for a
   * template that starts with #cloud-config.
   */
  raw?: Input<boolean | string>;
}

export interface TaintArgs {
  /** The taint's key. */
  key: Input<string>;
  /** The taint's value. */
  value?: Input<string | boolean | number>;
  /** What it does to pods that do not tolerate it. A new `NoExecute` taint is applied Node by Node, after a drain. */
  effect: Input<"NoSchedule" | "PreferNoSchedule" | "NoExecute">;
}

export interface RolloutArgs {
  /** Whether a new `version` replaces machines, or upgrades their kubelets in place. Default: `replace`. */
  strategy?: Input<"replace" | "inPlace">;
  /**
   * How many machines there may be beyond `size`: a count, or a percentage that rounds up. Default: 1; 0 for inPlace,
   * or where the provider has no spare machine.
   */
  maxSurge?: Input<number | string>;
  /**
   * How many of `size` Nodes may be unavailable in a rollout: a count, or a percentage that rounds down. Default: 0; 1
   * for inPlace, for a patch, or where there is no surge.
   */
  maxUnavailable?: Input<number | string>;
  /** Any text. Changing it replaces every machine. */
  trigger?: Input<string | boolean | number>;
  /** How long a machine has from its request until its Node is Ready. Default: `15m`. */
  joinTimeout?: Input<number | string>;
  /** How long a new Node must stay Ready before it counts as available. Default: `0s`. */
  minReady?: Input<number | string>;
  /** How many machines stay at the old template, for a staged rollout. Default: `0`. */
  holdBack?: Input<number | string>;
  /** False makes a change that would replace machines fail at preview. Default: `true`. */
  allowReplace?: Input<boolean | string>;
  /** A limit on concurrent drains that several pools share, also across stacks. It is not a PodDisruptionBudget. */
  budget?: Input<RolloutBudgetArgs>;
  /**
   * The image, with `sh` and `nsenter`, of the pod that upgrades in place or patches where the provider has no `run`.
   * Default: docker.io/library/busybox:1.37.
   */
  inPlaceImage?: Input<string>;
  /** Old Nodes take no new pods during a rollout. They open again while any pod is unschedulable. Default: `false`. */
  closeOldNodes?: Input<boolean | string>;
  /** What must pass before a rollout starts, before each of its drains, and through each soak. */
  checks?: Input<Input<RolloutCheckArgs>[]>;
  /**
   * How long a drained machine is kept, cordoned, while the checks run. In place, it follows the upgrade. Default:
   * `0s`.
   */
  soak?: Input<number | string>;
  /**
   * Whether a rollout that fails stops where it is, or returns to the template that it started from. Default: `stop`.
   */
  onFailure?: Input<"stop" | "rollBack">;
  /** When Nodes may be drained for a rollout or a shrink. At other times that work is deferred. Default: always. */
  windows?: Input<Input<RolloutWindowArgs>[]>;
  /** Days on which that work is deferred, even in a window. */
  freezes?: Input<Input<RolloutFreezeArgs>[]>;
  /** Machines older than this, such as `30d`, are replaced within the limits and windows. */
  maxAge?: Input<number | string>;
}

export interface RolloutBudgetArgs {
  /** Pools of one cluster that use the same name share the limit. */
  name: Input<string>;
  /** How many of their Nodes may be draining at once. */
  maxDraining: Input<number | string>;
}

export interface RolloutCheckArgs {
  /** What errors and progress call it. */
  name: Input<string>;
  /** The time between two measurements. Default: `10s`. */
  interval?: Input<number | string>;
  /** How many failed measurements in a row fail the rollout. Default: `3`. */
  failures?: Input<number | string>;
  /** Asks a URL. */
  http?: Input<HttpCheckArgs>;
  /** Asks Prometheus. */
  prometheus?: Input<PrometheusCheckArgs>;
}

export interface HttpCheckArgs {
  /** A GET of it must answer 2xx. Redirects are not followed. */
  url: Input<string>;
  /** Request headers, such as `Authorization`. */
  headers?: Input<Record<string, Input<string | boolean | number>>>;
}

export interface PrometheusCheckArgs {
  /** The address of Prometheus, as the process that runs the rollout reaches it. */
  url: Input<string>;
  /** An instant query. No data is a failure. */
  query: Input<string>;
  /** The lowest value that any series may have. */
  min?: Input<number | string>;
  /** The highest value that any series may have. */
  max?: Input<number | string>;
  /** Request headers, such as `Authorization`. */
  headers?: Input<Record<string, Input<string | boolean | number>>>;
}

export interface RolloutWindowArgs {
  /** The days on which it opens, such as `Sat`. It may close on a later one. Default: every day. */
  days?: Input<Input<string>[]>;
  /** When it opens, such as `"22:00"`. */
  start: Input<string>;
  /** How long it stays open, whatever daylight saving does to the clocks meanwhile. */
  duration: Input<number | string>;
  /** An IANA time zone, such as `Europe/Berlin`. Default: `UTC`. */
  timeZone?: Input<string>;
}

export interface RolloutFreezeArgs {
  /** Its first day, such as `2027-12-24`. */
  from: Input<string>;
  /** Its last day. */
  to: Input<string>;
  /** An IANA time zone, such as `Europe/Berlin`. Default: `UTC`. */
  timeZone?: Input<string>;
}

export interface DrainArgs {
  /**
   * How long the drain of one Node may make no progress, and then how long its pods may take to run elsewhere.
   * Default: `15m`.
   */
  timeout?: Input<number | string>;
  /**
   * How many pods of a workload without a PodDisruptionBudget may be down at once: a count, or a percentage that
   * rounds up. Default: `25%`.
   */
  maxUnavailable?: Input<number | string>;
  /**
   * False turns off `maxUnavailable`, and deletes a drained machine without waiting for its pods to run elsewhere.
   * Default: `true`.
   */
  awaitWorkloads?: Input<boolean | string>;
  /**
   * Lets a machine be deleted although a bound local PersistentVolume is on it. The data is lost. Default: `false`.
   */
  deleteLocalData?: Input<boolean | string>;
  /**
   * At `timeout`, delete the pods that are left, whatever their PodDisruptionBudgets say. Otherwise the run stops.
   * Default: `false`.
   */
  force?: Input<boolean | string>;
  /** Start the replacement of a Deployment's only pod before evicting it, to avoid downtime. Default: `false`. */
  startReplacementFirst?: Input<boolean | string>;
  /**
   * How many pods of each Deployment get their successor before they are evicted: a count, or a percentage that rounds
   * up. Default: `0`.
   */
  podSurge?: Input<number | string>;
  /** Evict pods that have no controller. Otherwise they block the drain. Default: `false`. */
  evictUnmanaged?: Input<boolean | string>;
  /** The minimum time between excluding a Node from load balancers and deleting its machine. Default: `0s`. */
  loadBalancerDelay?: Input<number | string>;
  /** How long to wait for volumes to detach before the machine is deleted anyway. Default: `2m`. */
  volumeTimeout?: Input<number | string>;
}

export interface HealthPolicyArgs {
  /** Whether unhealthy machines are repaired. Machines that no longer exist are always replaced. Default: `true`. */
  repair?: Input<boolean | string>;
  /** How long a bad condition lasts before its machine is unhealthy. Default: `5m`. */
  unhealthyAfter?: Input<number | string>;
  /**
   * Repair is paused while more running machines than this are unhealthy or NotReady. A percentage rounds up. Default:
   * `33%`.
   */
  maxUnhealthy?: Input<number | string>;
  /**
   * The Node conditions to check, besides `Ready`. One is bad when True, or at the status given, as in
   * `NodeHealthy=False`. Default: `["Ready"]`.
   */
  conditions?: Input<Input<string>[]>;
}

export interface PatchArgs {
  /** Runs as root, for up to `rollout.joinTimeout`: by its `#!` line, or else with `bash -e`. */
  script: Input<string>;
  /** Any text. Changing it runs the same script again. */
  trigger?: Input<string | boolean | number>;
  /** Whether the machine reboots after the script. Default: `false`. */
  reboot?: Input<boolean | string>;
}

export interface HooksArgs {
  /** A path from the project to a module that exports hooks by name. */
  module?: Input<string>;
  /** Checks a machine's health. `next` is the provider's check. */
  onHealthCheck?: HealthHook;
  /** Runs when a new Node is Ready, before it counts as available. If it fails, the machine is removed. */
  afterJoin?: MachineHook;
  /** Runs before a Node is cordoned. */
  beforeDrain?: MachineHook;
  /** Runs when a Node is empty, before its machine is deleted, restarted, upgraded or patched. */
  afterDrain?: MachineHook;
}

export interface TakeOverArgs {
  /** A Node must have all of these. Control-plane Nodes, and those of a Muster pool, never match. */
  labels: Input<Record<string, Input<string | boolean | number>>>;
}

export interface AutoscalingArgs {
  /** The smallest size. */
  min: Input<number | string>;
  /** The largest size. */
  max: Input<number | string>;
}

export interface AgentAutoscalerArgs {
  /**
   * Where cluster-autoscaler runs. The Secret with its configuration and certificate is made there. Default:
   * `kube-system`.
   */
  namespace?: Input<string>;
}

export interface AgentTolerationArgs {
  /** The taint's key. */
  key: Input<string>;
  /** The taint's value. Default: any. */
  value?: Input<string | boolean | number>;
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
   * Prints old and new values in a preview, except a Secret's data and whatever a Pulumi secret feeds. Without it,
   * only their paths are printed. Default: `false`.
   */
  showValues?: Input<boolean | string>;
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
  /**
   * Sets the membership's mesh management: automatic, or manual in `revision` mode. Default: true, with a warning
   * where the cluster may have that setting already.
   */
  setManagement?: Input<boolean | string>;
}
