// `prepare` brings up the scenario's nodes and resolves to `{ roll }`, which is what is timed.
const { prepareKarpenter } = require("./karpenter");
const { prepareEmptyStack, prepareMuster } = require("./muster");
const { prepareScript } = require("./script");

const CONTENDERS = {
  muster: { title: "Muster", prepare: prepareMuster },
  kubectl: { title: "kubectl drain", prepare: (trial) => prepareScript(trial, "kubectl") },
  karpenter: { title: "Karpenter", prepare: prepareKarpenter },
  floor: { title: "Floor", prepare: (trial) => prepareScript(trial, "floor") },
  empty: { title: "Empty stack", prepare: prepareEmptyStack },
};

module.exports = { CONTENDERS };
