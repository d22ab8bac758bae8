package main

import (
	"cmp"

	"example.com/pulumi-muster/sdk/go/muster"
	"github.com/pulumi/pulumi/sdk/v3/go/pulumi"
	"github.com/pulumi/pulumi/sdk/v3/go/pulumi/config"
)

func main() {
	pulumi.Run(func(ctx *pulumi.Context) error {
		cluster, err := muster.NewLocalCluster(ctx, "dev", nil)
		if err != nil {
			return err
		}

		workers, err := muster.NewNodePool(ctx, "workers", &muster.NodePoolArgs{
			Kubeconfig: cluster.Kubeconfig,
			Size:       pulumi.Int(3),
			Version:    pulumi.String(cmp.Or(config.Get(ctx, "version"), "1.33.4")),
			Machine:    &muster.MachineSettingsArgs{Local: &muster.LocalMachineArgs{}},
			Labels:     pulumi.StringMap{"node-role.kubernetes.io/worker": pulumi.String("")},
		})
		if err != nil {
			return err
		}

		ctx.Export("kubeconfigPath", cluster.KubeconfigPath)
		ctx.Export("machines", workers.Machines)
		return nil
	})
}
