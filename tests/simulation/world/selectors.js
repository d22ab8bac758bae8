const { KubeError } = require("../product.js");

const FIELDS = {
  "metadata.name": ({ metadata }) => metadata.name,
  "metadata.namespace": ({ metadata }) => metadata.namespace,
  "spec.nodeName": ({ spec }) => spec.nodeName,
  "status.phase": ({ status }) => status.phase,
};

function labelTest(term) {
  const [, absent, key, operator, value] = /^(!?)([\w./-]+)(?:(==?|!=)([\w.-]*))?$/.exec(term) ?? [];
  if (!key) throw new KubeError(400, `the simulation cannot parse the label selector ${term}`);
  if (!operator) return ({ metadata }) => (metadata.labels?.[key] === undefined) === !!absent;
  return ({ metadata }) => (metadata.labels?.[key] === value) !== (operator === "!=");
}

// A field that is not set is the empty text, so `spec.nodeName=` selects every pod that has no Node.
function fieldTest(term) {
  const [field, operator, value] = term.split(/(!=|==?)/);
  if (!FIELDS[field]) throw new KubeError(400, `field label not supported: ${field}`);
  return (object) => ((FIELDS[field](object) ?? "") === value) !== (operator === "!=");
}

/** The test for the objects that a list or a watch asks for. */
function selectorOf({ namespace = undefined, query = undefined }) {
  const tests = [
    ...(namespace ? [({ metadata }) => metadata.namespace === namespace] : []),
    ...(query?.labelSelector ? query.labelSelector.split(",").map(labelTest) : []),
    ...(query?.fieldSelector ? query.fieldSelector.split(",").map(fieldTest) : []),
  ];
  return (object) => tests.every((test) => test(object));
}

module.exports = { selectorOf };
