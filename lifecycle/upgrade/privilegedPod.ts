import type { V1Job, V1Pod } from "@kubernetes/client-node";
import { createHash, randomBytes } from "node:crypto";
import { type Clock, withDeadline } from "../../support/clock.js";
import type { KubeApi } from "../../kube/api.js";
import { Informer } from "../../kube/informer.js";
import { defineKind, Events, Pods, refOf } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";

export const DEFAULT_IMAGE = "docker.io/library/busybox:1.37";

const Jobs = defineKind<V1Job>("batch/v1", "Job");
const NAMESPACE = "kube-system";
const NODE_LABEL = "muster/upgrade";
const RUN_LABEL = "muster/upgrade-run";
const ADMISSION_MS = 30_000;
const CLEAN_UP_MS = 20_000;
const FATAL_REASONS = new Set([
  "ImagePullBackOff",
  "ErrImageNeverPull",
  "InvalidImageName",
  "CreateContainerConfigError",
]);

export interface PodRunner {
  api: KubeApi;
  clock: Clock;
  nodeName: string;
  image?: string;
  timeoutMs: number;
}

/** The script never ran, and another try would end the same way. */
export class CannotStart extends Error {}

/** Runs a script as root on a node, and resolves with the end of its output. */
export async function runInPod(runner: PodRunner, script: string, signal: AbortSignal): Promise<string> {
  const name = `muster-upgrade-${randomBytes(5).toString("hex")}`;
  const watching = new AbortController();
  const api = runner.api.with({ signal: AbortSignal.any([signal, watching.signal]) });
  try {
    const pods = await new Informer(api, Pods, { namespace: NAMESPACE, labelSelector: `${RUN_LABEL}=${name}` }).start();
    await api.create(Jobs, job(runner, name, script)).catch(ignoring(409));
    const notAdmitted = new CannotStart(`no pod was created for the Job ${NAMESPACE}/${name}`);
    await withDeadline(
      { clock: runner.clock, signal },
      ADMISSION_MS,
      () => notAdmitted,
      (within) => pods.until(() => pods.all().length > 0, within),
    ).catch(async (error: unknown) => {
      if (error !== notAdmitted) throw error;
      const { items } = await api.list(Events, { namespace: NAMESPACE, fieldSelector: `involvedObject.name=${name}` });
      throw new CannotStart([notAdmitted.message, ...items.slice(-1).map(({ message }) => message)].join(": "));
    });
    return (await pods.until(() => outcomeOf(pods.all()[0]), signal)).output;
  } finally {
    watching.abort();
    // What cannot be removed now, the cluster removes by itself.
    await removePods(runner).catch(() => {});
  }
}

function outcomeOf(pod: V1Pod | undefined): { output: string } | undefined {
  if (!pod) throw new Error("the upgrade pod was deleted");
  const { waiting, terminated } = pod.status?.containerStatuses?.[0]?.state ?? {};
  const hint = "`rollout.inPlaceImage` needs to be an image with sh and nsenter that the node can pull";
  if (FATAL_REASONS.has(waiting?.reason ?? "") || terminated?.reason === "StartError") {
    const { reason, message = "" } = waiting ?? terminated ?? {};
    throw new CannotStart(`the upgrade pod cannot start: ${reason} ${message}; ${hint}`);
  }
  if (terminated) return { output: terminated.message ?? terminated.reason ?? "" };
  if (pod.status?.phase === "Failed") throw new Error(`the upgrade pod failed: ${pod.status.message}`);
  return undefined;
}

/** Also removes what an earlier run left on this node. */
async function removePods({ api: given, nodeName }: PodRunner): Promise<void> {
  const api = given.with({ signal: AbortSignal.timeout(CLEAN_UP_MS) });
  const selection = { namespace: NAMESPACE, labelSelector: `${NODE_LABEL}=${labelFor(nodeName)}` };
  for (const found of (await api.list(Jobs, selection)).items) await api.delete(Jobs, refOf(found));
  for (const pod of (await api.list(Pods, selection)).items) {
    await api.delete(Pods, refOf(pod), { gracePeriodSeconds: 0 });
  }
}

/** A Node's name can be longer than a label's value. */
function labelFor(nodeName: string): string {
  return createHash("sha256").update(nodeName).digest("hex").slice(0, 16);
}

/** A Job rather than a bare pod, since the cluster removes a finished one even if this run is killed. */
function job({ nodeName, image = DEFAULT_IMAGE, timeoutMs }: PodRunner, name: string, script: string): V1Job {
  const labels = { [NODE_LABEL]: labelFor(nodeName), [RUN_LABEL]: name };
  // The kubelet would expand "$(…)" and "$$" in the script, and it reports at most 4 KB of output.
  // Asked for a bare "sh", some builds of busybox run their own.
  const command = `nsenter -t 1 -m -u -i -n -p -- /bin/sh -c "$SCRIPT" 2>&1 | tail -c 4000 >/dev/termination-log`;
  const container = {
    name: "upgrade",
    image,
    imagePullPolicy: "IfNotPresent",
    command: ["sh", "-c", command],
    env: [{ name: "SCRIPT", value: script.replaceAll("$", () => "$$") }],
    securityContext: { privileged: true, runAsUser: 0 },
  };
  return {
    metadata: { name, namespace: NAMESPACE, labels },
    spec: {
      backoffLimit: 0,
      activeDeadlineSeconds: Math.ceil(timeoutMs / 1000),
      ttlSecondsAfterFinished: 30,
      template: {
        metadata: { labels, annotations: { "muster/drain": "skip" } },
        spec: {
          nodeName,
          containers: [container],
          restartPolicy: "Never",
          hostPID: true,
          hostNetwork: true,
          automountServiceAccountToken: false,
          enableServiceLinks: false,
          priorityClassName: "system-node-critical",
          tolerations: [{ operator: "Exists" }],
        },
      },
    },
  };
}
