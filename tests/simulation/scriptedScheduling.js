// For stories in which the scheduler, or an init container, does what the simulated ones do not.
const { MINUTE } = require("./pools.js");
const { podsOf } = require("./scriptedPods.js");
const { barringTaint, isHealthy } = require("./world/objects.js");

const appOf = (pod) => pod.metadata.labels.app;
const readyOf = (world, app) => podsOf(world, app).filter(isHealthy).length;
const isShunned = (node) => !!node.spec.taints?.some(({ effect }) => effect === "PreferNoSchedule");

/** Adds a filter to the scheduler. `refusalOf(pod, node)` gives the scheduler's words against a Node, or nothing. */
function filterNodes({ cluster: { pods, nodes, volumes } }, refusalOf, reason = "Unschedulable") {
  const bind = pods.bind.bind(pods);
  pods.bind = (pod, chosen) => {
    if (volumes.homeOf(pod) || !refusalOf(pod, nodes.get(chosen))) return bind(pod, chosen);
    const open = nodes.all().filter((node) => !node.spec.unschedulable && !barringTaint(pod.spec, node));
    const [best] = open
      .filter((node) => !refusalOf(pod, node))
      .sort((a, b) => Number(isShunned(a)) - Number(isShunned(b)));
    if (best) return bind(pod, best.metadata.name);
    const message = `0/${nodes.all().length} nodes are available: ${refusalOf(pod, nodes.get(chosen))}.`;
    const conditions = [{ type: "PodScheduled", status: "False", reason, message }];
    pods.store.put({ ...pod, status: { phase: "Pending", conditions } });
  };
}

/** An init container keeps each new pod of `app` from starting while `needed` has no Ready pod. */
function startOnlyWith(world, app, needed) {
  const { pods, nodes } = world.cluster;
  const put = pods.store.put.bind(pods.store);
  pods.store.put = (pod) => {
    const isStarting = appOf(pod) === app && isHealthy(pod) && !isHealthy(pods.get(pod.metadata.name));
    return isStarting && readyOf(world, needed) === 0 ? pods.get(pod.metadata.name) : put(pod);
  };
  pods.store.watchers.add(({ object: pod }) => {
    if (appOf(pod) === needed && isHealthy(pod)) for (const node of nodes.all()) pods.resume(node.metadata.name);
  });
}

/** No pod of the app is created while `isRefused()`. The function that this returns has its controller try again. */
function refuseCreates({ cluster }, app, isRefused) {
  const { store } = cluster.pods;
  const put = store.put.bind(store);
  store.put = (pod) => (appOf(pod) === app.name && !store.get(pod.metadata.name) && isRefused(pod) ? pod : put(pod));
  return () => {
    const { spec, status } = cluster.store(app.kind).get(app.name);
    cluster.workloads.scale(app, app.replicas);
    cluster.store(app.kind).patch(app.name, { spec, status });
  };
}

/** Gives the fewest Ready pods that the app has had since this call. */
function watchFewest(world, app) {
  let fewest = Infinity;
  world.cluster.pods.store.watchers.add(() => (fewest = Math.min(fewest, readyOf(world, app))));
  return () => fewest;
}

/** Deploys the app with all of its pods on one Node. */
async function deployOn({ cluster: { nodes, workloads }, clock }, nodeName, name, app) {
  const others = nodes.all().filter(({ metadata }) => metadata.name !== nodeName);
  for (const { metadata } of others) nodes.patch(metadata.name, { spec: { unschedulable: true } });
  workloads.deploy(name, app);
  await clock.sleep(MINUTE);
  for (const { metadata } of others) nodes.patch(metadata.name, { spec: { unschedulable: false } });
  await clock.sleep(MINUTE);
}

module.exports = { appOf, deployOn, filterNodes, isShunned, readyOf, refuseCreates, startOnlyWith, watchFewest };
