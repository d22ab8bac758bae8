const assert = require("node:assert/strict");
const { parseInputs } = require("../../dist/inputs/parse");
const { checkJoin, checkKubeletConfig, warnOfJoinAddress } = require("../../dist/lifecycle/join/review");
const { kubeletSettings } = require("../../dist/lifecycle/model/joinSettings");

/** What a check refuses, and what it warns of. */
function outcome(check, ...parameters) {
  const warnings = [];
  const failures = check(...parameters, { warn: (message) => warnings.push(message) }) ?? [];
  return {
    errors: failures.map(({ property, reason }) => `${property}: ${reason}`).join("\n"),
    warnings: warnings.join("\n"),
  };
}
const SILENT = { errors: "", warnings: "" };

describe("the keys of kubelet.config", () => {
  for (const [config, path, intended] of [
    [{ maxpods: 60 }, "maxpods", "maxPods"],
    [{ maxPod: 60 }, "maxPod", "maxPods"],
    [{ maxPodss: 60 }, "maxPodss", "maxPods"],
    [{ maxPads: 60 }, "maxPads", "maxPods"],
    [{ maxPdos: 60 }, "maxPdos", "maxPods"],
    [{ clusterDns: [] }, "clusterDns", "clusterDNS"],
    [{ memorySwap: { swapBehaviour: "NoSwap" } }, "memorySwap.swapBehaviour", "swapBehavior"],
    [{ authentication: { anonymous: { enable: false } } }, "authentication.anonymous.enable", "enabled"],
  ]) {
    it(`${path} is an error when it is new, and a warning once it is stored`, () => {
      const message = new RegExp(`^kubelet.config.${path}: .*write "${intended}"`);
      assert.match(outcome(checkKubeletConfig, config, { podPidsLimit: 1 }).errors, message);
      const { errors, warnings } = outcome(checkKubeletConfig, { ...config, podPidsLimit: 1 }, config);
      assert.equal(errors, "");
      assert.match(warnings, message);
    });
  }

  it("only draw a warning where they are like no known one", () => {
    const { errors, warnings } = outcome(checkKubeletConfig, { someLaterField: 1 }, undefined);
    assert.equal(errors, "");
    assert.match(warnings, /^kubelet.config.someLaterField is not/);
  });

  it("pass where they are known, whatever a map holds", () => {
    const config = { kind: "KubeletConfiguration", port: 1, featureGates: { Any: true }, evictionHard: { "a.b": "1" } };
    assert.deepEqual(outcome(checkKubeletConfig, config, undefined), SILENT);
  });

  it("get their spelling where they are written like a flag or a Go field", () => {
    for (const key of ["pod-pids-limit", "PodPidsLimit"]) {
      assert.throws(() => parseInputs(kubeletSettings, { config: { [key]: 1 } }), /such as "podPidsLimit"/);
    }
  });
});

describe("a join that cannot work", () => {
  const k3s = (flag) => ({ script: { template: `K3S_TOKEN={{k3sToken}} sh install agent ${flag}{{labels}}` } });
  for (const [inputs, message] of [
    [{ version: "1.30.5", join: { kubeadm: {} } }, /^join.kubeadm: kubeadm 1.30.5 needs crictl/],
    [{ version: "1.30.5", join: k3s("--node-label ") }, /^join.script.template: .*--kubelet-arg=node-labels=/],
    [{ version: "1.30.5", join: k3s("--kubelet-arg=node-labels="), inPlace: true }, /^rollout.strategy: .*k3s/],
  ]) {
    it(`is refused when it is new, and a warning once it is stored: ${message.source}`, () => {
      assert.match(outcome(checkJoin, inputs, undefined, "v1.30.9").errors, message);
      const { errors, warnings } = outcome(checkJoin, inputs, { ...inputs, version: "1.30.1" }, "v1.30.9");
      assert.equal(errors, "");
      assert.match(warnings, message);
    });
  }

  it("is not an old kubelet under a newer kubeadm, nor another script that is upgraded in place", () => {
    for (const join of [{ kubeadm: {} }, { script: { template: "kubelet --node-labels {{labels}}" } }]) {
      assert.deepEqual(outcome(checkJoin, { version: "1.30.5", join, inPlace: true }, undefined, "v1.31.0"), SILENT);
    }
  });
});

describe("a join address", () => {
  const warningOf = (server, join = { kubeadm: {} }) => outcome(warnOfJoinAddress, join, { server }).warnings;

  it("draws a warning where it is the kubeconfig's loopback or proxy", () => {
    for (const host of ["127.0.0.1:6443", "localhost", "[::1]:6443", "0.0.0.0:1", "rancher.test/k8s/clusters/c-1"]) {
      assert.match(warningOf(`https://${host}`), /Set join.kubeadm.server/);
    }
  });

  it("draws none where it is routable, was chosen, or is not used", () => {
    assert.equal(warningOf("https://10.0.0.1:6443"), "");
    assert.equal(warningOf("https://127.0.0.1:6443", { kubelet: { server: "127.0.0.1:6443" } }), "");
    assert.equal(warningOf("https://127.0.0.1:6443", { script: { template: "join {{token}}" } }), "");
  });
});
