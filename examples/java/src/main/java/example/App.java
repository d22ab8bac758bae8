package example;

import com.pulumi.Pulumi;
import com.pulumi.muster.LocalCluster;
import com.pulumi.muster.NodePool;
import com.pulumi.muster.NodePoolArgs;
import com.pulumi.muster.inputs.LocalMachineArgs;
import com.pulumi.muster.inputs.MachineSettingsArgs;
import java.util.Map;

public class App {
    public static void main(String[] args) {
        Pulumi.run(ctx -> {
            var cluster = new LocalCluster("dev");

            var workers = new NodePool("workers", NodePoolArgs.builder()
                .kubeconfig(cluster.kubeconfig())
                .size(3)
                .version(ctx.config().get("version").orElse("1.33.4"))
                .machine(MachineSettingsArgs.builder().local(LocalMachineArgs.builder().build()).build())
                .labels(Map.of("node-role.kubernetes.io/worker", ""))
                .build());

            ctx.export("kubeconfigPath", cluster.kubeconfigPath());
            ctx.export("revision", workers.revision());
        });
    }
}
