const assert = require("node:assert/strict");
const { applyInventory } = require("../../dist/lifecycle/state/inventory");

describe("a machine that only older settings list", () => {
  function hasMoved(madeBy) {
    const [current, older] = [{ id: "current" }, { id: "older" }];
    const listings = new Map([
      [current, new Map()],
      [older, new Map([["a", [{ name: "a", state: "running" }]]])],
    ]);
    const member = { name: "a", entry: { revision: "r", source: madeBy }, source: { current, older }[madeBy] };
    const pool = { current, template: { revision: "r" }, roster: { findNode() {} }, record: { data: {} } };
    applyInventory(pool, { listings, failures: new Map() }, [member]);
    return member.moved;
  }

  it("has moved if those made it", () => assert.equal(hasMoved("older"), true));
  it("has not if the present ones did, whose list is just late", () => assert.equal(hasMoved("current"), false));
});
