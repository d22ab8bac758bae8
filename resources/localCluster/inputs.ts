import { z } from "zod";
import { flag, kubernetesVersion } from "../../inputs/fields.js";

export const localClusterInputs = z
  .strictObject({
    version: kubernetesVersion()
      .optional()
      .describe("The version of the control plane. Changing it restarts the control plane on the same data.")
      .meta({ defaultText: "1.34.3 for a new cluster" }),
    simulated: flag()
      .default(false)
      .describe("Needs no root and listens on loopback only, but takes simulated machines only."),
    cni: flag()
      .default(true)
      .describe("False leaves machines NotReady until something copies /etc/cni/muster.conflist into /etc/cni/net.d."),
  })
  .describe("A real Kubernetes control plane on this machine, for pools with `machine: { local: {} }`.");

export const localClusterOutputs = z.strictObject({
  kubeconfig: z.string().describe("The administrator's kubeconfig.").meta({ secret: true }),
  kubeconfigPath: z.string().describe("A file that holds the same kubeconfig, for kubectl."),
  server: z.string().describe("The URL of the API server."),
  image: z.string().describe("A busybox image that every machine has. Machines cannot pull images."),
});

export type LocalClusterOutputs = z.output<typeof localClusterOutputs>;
