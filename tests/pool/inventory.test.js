const assert = require("node:assert/strict");
const { trackMachine } = require("../../dist/lifecycle/model/machine");
const { applyInventory } = require("../../dist/lifecycle/state/inventory");

describe("a machine that only older settings list", () => {
  function hasMoved(madeBy) {
    const [current, older] = [{ id: "current" }, { id: "older" }];
    const listings = new Map([
      [current, new Map()],
      [older, new Map([["a", [{ name: "a", state: "running" }]]])],
    ]);
    const machine = trackMachine("a", { revision: "r", source: madeBy }, { current, older }[madeBy]);
    const machines = { get: () => machine, findNode() {} };
    const state = { current, template: { revision: "r" }, machines, record: { data: {} } };
    applyInventory(state, { listings, failures: new Map(), copies: new Set() }, [machine]);
    return machine.observed.moved;
  }

  it("has moved if those made it", () => assert.equal(hasMoved("older"), true));
  it("has not if the present ones did, whose list is just late", () => assert.equal(hasMoved("current"), false));
});
