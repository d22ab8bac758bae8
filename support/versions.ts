/** `v1.34.3-eks-a1b2` is `1.34.3`. */
export function plainVersion(reported: string): string {
  return /^v?(\d+\.\d+(\.\d+)?)/.exec(reported)?.[1] ?? reported;
}

/** The vendor's suffix is kept only if the wanted version has one, as `1.34.3+k3s1` does. */
export function comparableVersion(reported: string, wanted = ""): string {
  return wanted.includes("+") ? reported.replace(/^v/, "") : plainVersion(reported);
}

/** A wanted version without a patch number accepts any. */
export function isAtVersion(reported: string, wanted: string): boolean {
  return `${comparableVersion(reported, wanted)}.`.startsWith(`${wanted}.`);
}

export function minorsAhead(version: string, other: string): number {
  const minor = (text: string) => {
    const [, major = 0, minor = 0] = /(\d+)(?:\.(\d+))?/.exec(text) ?? [];
    return Number(major) * 1000 + Number(minor);
  };
  return minor(version) - minor(other);
}

export interface Skew {
  reason: string;
  /** Upgrading the control plane by one minor version, perhaps in the same run, would fix it. */
  awaitsControlPlane: boolean;
}

export function versionSkew(kubelet: string, apiServer: string): Skew | undefined {
  const ahead = minorsAhead(kubelet, apiServer);
  const server = `the API server (${plainVersion(apiServer)})`;
  if (ahead > 0) {
    const reason = `${kubelet} is newer than ${server}, which Kubernetes does not allow; upgrade the control plane first`;
    return { reason, awaitsControlPlane: ahead === 1 };
  }
  const mostBehind = minorsAhead(kubelet, "1.25") < 0 ? 2 : 3;
  if (-ahead <= mostBehind) return undefined;
  return {
    reason: `${kubelet} is ${-ahead} minor versions behind ${server}, and Kubernetes allows ${mostBehind}`,
    awaitsControlPlane: false,
  };
}
