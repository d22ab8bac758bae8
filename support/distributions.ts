// Where k3s and RKE2 keep things. RKE2 is built on k3s, so one set of scripts serves both.

export interface Distribution {
  /** Its program, and its key in `join`. */
  name: "k3s" | "rke2";
  title: string;
  /** A version's suffix, up to the number of the release. */
  suffix: string;
  mirror: string;
  service: string;
  serverService: string;
  /** The agent's state and credentials. */
  agentFolder: string;
  /** The agent reads this file, and then the files in the folder of the same name with `.d`, in order. */
  mainConfig: string;
  /** Muster's files. The first also marks a machine that Muster joined. */
  files: { config: string; nodeConfig: string; token: string; kubeletConfig: string };
}

function distribution(own: Pick<Distribution, "name" | "title" | "suffix" | "mirror" | "serverService">): Distribution {
  const agentFolder = `/var/lib/rancher/${own.name}/agent`;
  const mainConfig = `/etc/rancher/${own.name}/config.yaml`;
  const files = {
    config: `${mainConfig}.d/zz-muster.yaml`,
    nodeConfig: `${mainConfig}.d/zz-muster-node.yaml`,
    token: `/etc/rancher/${own.name}/muster-token`,
    kubeletConfig: `${agentFolder}/etc/kubelet.conf.d/50-muster.conf`,
  };
  return { ...own, service: `${own.name}-agent`, agentFolder, mainConfig, files };
}

export const K3S = distribution({
  name: "k3s",
  title: "k3s",
  suffix: "+k3s",
  mirror: "https://github.com/k3s-io/k3s/releases/download",
  serverService: "k3s",
});

export const RKE2 = distribution({
  name: "rke2",
  title: "RKE2",
  suffix: "+rke2r",
  mirror: "https://github.com/rancher/rke2/releases/download",
  serverService: "rke2-server",
});

export const DISTRIBUTIONS = [K3S, RKE2];
