import { connect } from "../../lifecycle/kube/api.js";
import { Leases, nameOf, Nodes, timeOf } from "../../lifecycle/kube/kinds.js";
import { loadKubeconfig } from "../../lifecycle/kube/kubeconfig.js";
import { pause } from "../cloud/waiting.js";

/** A kubelet renews its lease every ten seconds. */
const LONGEST_SILENCE_MS = 15_000;
const LOOK_EVERY_MS = 1000;

/** Tells a dead host from one that only SSH cannot reach: whether its kubelet is heard from again. */
export async function kubeletIsAlive(kubeconfig: string, machine: string, signal: AbortSignal): Promise<boolean> {
  const api = connect(loadKubeconfig({ kubeconfig }), { signal });
  try {
    const [node] = (await api.list(Nodes, { labelSelector: `muster/machine=${machine}` })).items;
    const ready = node?.status?.conditions?.find(({ type }) => type === "Ready");
    if (!node || ready?.status === "Unknown") return false;
    const lastHeard = async () =>
      timeOf((await api.get(Leases, { namespace: "kube-node-lease", name: nameOf(node) }))?.spec?.renewTime);
    const before = await lastHeard();
    for (let waited = 0; waited < LONGEST_SILENCE_MS; waited += LOOK_EVERY_MS) {
      await pause(LOOK_EVERY_MS, signal);
      if ((await lastHeard()) !== before) return true;
    }
    return false;
  } finally {
    api.close();
  }
}
