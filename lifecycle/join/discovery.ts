import { parse } from "yaml";
import { InputError } from "../../inputs/parse.js";
import type { KubeApi } from "../../kube/api.js";
import { ConfigMaps, Services, SYSTEM_NAMESPACE } from "../../kube/kinds.js";
import type { Kubeconfig } from "../../kube/kubeconfig.js";
import { ignoring } from "../../kube/transport.js";
import type { JoinSettings } from "../model/joinSettings.js";

export interface JoinEndpoint {
  server: string;
  caCertificate: string;
  serverVersion: string;
  /** The addresses of the cluster's DNS Service, which a plain kubelet cannot find out. */
  clusterDns?: string[];
  /** What the kubelet configuration of a kubeadm cluster says. */
  failCgroupV1?: boolean;
}

type ClusterEntry = Kubeconfig["cluster"];

/** Where machines join: what the `join` input says, else `kube-public/cluster-info`, else the kubeconfig. */
export async function discoverEndpoint(
  api: KubeApi,
  join: JoinSettings | undefined,
  own: ClusterEntry,
): Promise<JoinEndpoint> {
  const given: Partial<JoinEndpoint> = Object.values(join ?? {}).find(Boolean) ?? {};
  const [published, serverVersion, dns, failCgroupV1] = await Promise.all([
    given.server && given.caCertificate ? undefined : publishedCluster(api),
    api.serverVersion(),
    join?.kubelet && api.get(Services, { namespace: SYSTEM_NAMESPACE, name: "kube-dns" }),
    join?.kubeadm && clusterFailCgroupV1(api),
  ]);
  const authority = published?.["certificate-authority-data"] || own["certificate-authority-data"];
  const caCertificate = given.caCertificate ?? Buffer.from(authority ?? "", "base64").toString();
  if (join && !caCertificate) {
    const reason = "neither kube-public/cluster-info nor the kubeconfig has the cluster's CA; set caCertificate here";
    throw new InputError([{ property: "join", reason }]);
  }
  const apiServer = published?.server || own.server || "";
  const server = given.server ?? (join?.rke2 ? registrationAddress(apiServer) : apiServer);
  return { server, caCertificate, serverVersion, clusterDns: dns?.spec?.clusterIPs, failCgroupV1 };
}

/** An RKE2 server takes agents at a port of its own. */
function registrationAddress(apiServer: string): string {
  return Object.assign(new URL(apiServer), { port: "9345" }).href.replace(/\/$/, "");
}

/** `failCgroupV1` of the kubelet configuration that kubeadm hands to every Node. */
export async function clusterFailCgroupV1(api: KubeApi): Promise<boolean | undefined> {
  const shared = await api
    .get(ConfigMaps, { namespace: SYSTEM_NAMESPACE, name: "kubelet-config" })
    .catch(ignoring(403));
  return (parse(shared?.data?.kubelet ?? "") as { failCgroupV1?: boolean } | null)?.failCgroupV1;
}

async function publishedCluster(api: KubeApi): Promise<ClusterEntry | undefined> {
  const info = await api.get(ConfigMaps, { namespace: "kube-public", name: "cluster-info" }).catch(ignoring(403));
  const kubeconfig = parse(info?.data?.kubeconfig ?? "") as { clusters?: { cluster?: ClusterEntry }[] } | null;
  return kubeconfig?.clusters?.[0]?.cluster;
}
