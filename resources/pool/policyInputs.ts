import { z } from "zod";
import { amount, count, duration, flag, looseText } from "../../inputs/fields.js";
import { isZero } from "../../lifecycle/plan/limits.js";
import { rolloutCheckInputs } from "./rolloutCheckInputs.js";
import { scheduleInputs } from "./scheduleInputs.js";

const aboveZero = () =>
  duration()
    .refine((ms) => ms > 0, "expected a duration above zero")
    .meta({ schemaType: "string" });

const sharedBudget = z
  .strictObject({
    name: z
      .string()
      .regex(/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/, 'expected at most 63 lower-case letters, digits and "-"')
      .describe("Pools of one cluster that use the same name share the limit."),
    maxDraining: count(1, 5000).describe("How many of their Nodes may be draining at once."),
  })
  .meta({ typeName: "RolloutBudget" });

export const rolloutInputs = z
  .strictObject({
    strategy: z
      .enum(["replace", "inPlace"])
      .meta({ typeName: "RolloutStrategy" })
      .prefault("replace")
      .describe("Whether a new `version` replaces machines, or upgrades their kubelets in place."),
    maxSurge: amount()
      .optional()
      .describe("How many machines there may be beyond `size`: a count, or a percentage that rounds up.")
      .meta({ defaultText: "1; 0 for inPlace, or where the provider has no spare machine" }),
    maxUnavailable: amount()
      .optional()
      .describe("How many of `size` Nodes may be unavailable in a rollout: a count, or a percentage that rounds down.")
      .meta({ defaultText: "0; 1 for inPlace, for a patch, or where there is no surge" }),
    trigger: looseText().optional().describe("Any text. Changing it replaces every machine."),
    joinTimeout: aboveZero()
      .prefault("15m")
      .describe("How long a machine has from its request until its Node is Ready."),
    minReady: duration().prefault("0s").describe("How long a new Node must stay Ready before it counts as available."),
    holdBack: count().prefault(0).describe("How many machines stay at the old template, for a staged rollout."),
    allowReplace: flag().prefault(true).describe("False makes a change that would replace machines fail at preview."),
    budget: sharedBudget
      .optional()
      .describe(
        "A limit on concurrent drains that several pools share, also across stacks. It is not a PodDisruptionBudget.",
      ),
    inPlaceImage: z
      .string()
      .min(1)
      .optional()
      .describe(
        "The image, with `sh` and `nsenter`, of the pod that upgrades in place or patches where the provider has no `run`.",
      )
      .meta({ defaultText: "docker.io/library/busybox:1.37" }),
    closeOldNodes: flag()
      .prefault(false)
      .describe("Old Nodes take no new pods during a rollout. They open again while any pod is unschedulable."),
    ...rolloutCheckInputs,
    ...scheduleInputs,
  })
  .superRefine(({ strategy, onFailure, maxAge, allowReplace }, context) => {
    const refuse = (key: string, message: string) => context.addIssue({ code: "custom", path: [key], message });
    if (strategy === "inPlace" && onFailure === "rollBack")
      refuse("onFailure", "cannot be rollBack when strategy is inPlace, since no old machine is kept to return to");
    if (maxAge !== undefined && (strategy === "inPlace" || allowReplace === false))
      refuse(
        "maxAge",
        `replaces machines, which ${strategy === "inPlace" ? "strategy inPlace" : "allowReplace: false"} forbids`,
      );
  })
  .superRefine(({ strategy, maxSurge, maxUnavailable }, context) => {
    if (!isZero(maxUnavailable) || !(strategy === "inPlace" || isZero(maxSurge))) return;
    const other = strategy === "inPlace" ? "strategy is inPlace" : "maxSurge is 0";
    context.addIssue({
      code: "custom",
      path: ["maxUnavailable"],
      message: `must be above 0 when ${other}, or no Node could be drained`,
    });
  })
  .meta({ typeName: "Rollout" });

export const drainInputs = z
  .strictObject({
    timeout: aboveZero()
      .prefault("15m")
      .describe(
        "How long the drain of one Node may make no progress, and then how long its pods may take to run elsewhere.",
      ),
    maxUnavailable: amount()
      .refine(
        (value) => !isZero(value),
        "must be above 0; to keep a workload's pods in place, give it a PodDisruptionBudget",
      )
      .meta({ schemaType: "string" })
      .prefault("25%")
      .describe(
        "How many pods of a workload without a PodDisruptionBudget may be down at once: a count, or a percentage that rounds up.",
      ),
    awaitWorkloads: flag()
      .prefault(true)
      .describe(
        "False turns off `maxUnavailable`, and deletes a drained machine without waiting for its pods to run elsewhere.",
      ),
    deleteLocalData: flag()
      .prefault(false)
      .describe("Lets a machine be deleted although a bound local PersistentVolume is on it. The data is lost."),
    force: flag()
      .prefault(false)
      .describe(
        "At `timeout`, delete the pods that are left, whatever their PodDisruptionBudgets say. Otherwise the run stops.",
      ),
    startReplacementFirst: flag()
      .prefault(false)
      .describe("Start the replacement of a Deployment's only pod before evicting it, to avoid downtime."),
    podSurge: amount()
      .prefault(0)
      .describe(
        "How many pods of each Deployment get their successor before they are evicted: a count, or a percentage that rounds up.",
      ),
    evictUnmanaged: flag()
      .prefault(false)
      .describe("Evict pods that have no controller. Otherwise they block the drain."),
    loadBalancerDelay: duration()
      .prefault("0s")
      .describe("The minimum time between excluding a Node from load balancers and deleting its machine."),
    volumeTimeout: duration()
      .prefault("2m")
      .describe("How long to wait for volumes to detach before the machine is deleted anyway."),
  })
  .meta({ typeName: "Drain" });

export const healthInputs = z
  .strictObject({
    repair: flag()
      .prefault(true)
      .describe("Whether unhealthy machines are repaired. Machines that no longer exist are always replaced."),
    unhealthyAfter: duration()
      .prefault("5m")
      .describe("How long a bad condition lasts before its machine is unhealthy."),
    maxUnhealthy: amount()
      .prefault("33%")
      .describe(
        "Repair is paused while more running machines than this are unhealthy or NotReady. A percentage rounds up.",
      ),
    conditions: z
      .array(
        z
          .string()
          .regex(/^[\w./-]+(=(True|False|Unknown))?$/, 'expected "DiskPressure" or "NodeHealthy=False" or the like'),
      )
      .prefault(["Ready"])
      .describe(
        "The Node conditions to check, besides `Ready`. One is bad when True, or at the status given, as in `NodeHealthy=False`.",
      ),
  })
  .meta({ typeName: "HealthPolicy" });

const hook = (tsType: string, description: string) =>
  z
    .never({ error: "expected a function; in other languages, export it from hooks.module" })
    .optional()
    .describe(description)
    .meta({ tsType });

// A Node program's functions travel apart from the other inputs, so none is ever seen here.
export const hookInputs = z
  .strictObject({
    module: z.string().min(1).optional().describe("A path from the project to a module that exports hooks by name."),
    onHealthCheck: hook("HealthHook", "Checks a machine's health. `next` is the provider's check."),
    afterJoin: hook(
      "MachineHook",
      "Runs when a new Node is Ready, before it counts as available. If it fails, the machine is removed.",
    ),
    beforeDrain: hook("MachineHook", "Runs before a Node is cordoned."),
    afterDrain: hook(
      "MachineHook",
      "Runs when a Node is empty, before its machine is deleted, restarted, upgraded or patched.",
    ),
  })
  .meta({ typeName: "Hooks" });
