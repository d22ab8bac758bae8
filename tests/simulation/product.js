// All that the simulation takes from Muster. `tsc -p tests/simulation` checks it against the compiler's declarations.
const { loadKubeconfig } = require("../../dist/lifecycle/kube/kubeconfig.js");
const { KubeError } = require("../../dist/lifecycle/kube/transport.js");
const { PartialFailure } = require("../../dist/resources/handler.js");
const { nodePoolInputs } = require("../../dist/resources/pool/inputs.js");
const { poolHandler } = require("../../dist/resources/pool/poolHandler.js");
const { supervisePool } = require("../../dist/resources/pool/supervision.js");

/**
 * @typedef {import("../../dist/lifecycle/kube/transport.js").KubeRequest} KubeRequest
 * @typedef {import("../../dist/lifecycle/kube/transport.js").Transport} Transport
 * @typedef {import("../../dist/providers/contract.js").MachineInfo} MachineInfo
 * @typedef {import("../../dist/providers/contract.js").MachineProvider} MachineProvider
 * @typedef {import("../../dist/resources/handler.js").Operation} Operation
 * @typedef {import("../../dist/resources/handler.js").ResourceHandler} ResourceHandler
 * @typedef {import("../../dist/resources/pool/session.js").World} Surroundings
 * @typedef {import("zod").input<typeof nodePoolInputs>} PoolInputs
 */

module.exports = { KubeError, loadKubeconfig, nodePoolInputs, PartialFailure, poolHandler, supervisePool };
