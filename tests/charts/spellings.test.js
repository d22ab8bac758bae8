const assert = require("node:assert/strict");
const fc = require("fast-check");
const { Redactor } = require("../../dist/lifecycle/charts/redaction");
const { deployment, secret } = require("./fixtures");

function knowing({ values, secrets, objects = [] }) {
  const redactor = new Redactor(["app", "default"]);
  redactor.addValues(() => values);
  redactor.addSecrets(secrets);
  redactor.addObjects(() => objects);
  return redactor;
}

const json = (text) => JSON.stringify(text).slice(1, -1);
const goJson = (text) => json(text).replace(/[<>&]/g, (mark) => `\\u00${mark.charCodeAt(0).toString(16)}`);
const base64 = (text) => Buffer.from(text).toString("base64");
const SPELLINGS = {
  plain: (text) => text,
  "Go's JSON": goJson,
  "JSON in a quoted string": (text) => json(goJson(text)),
  "single-quoted YAML": (text) => text.replaceAll("'", "''"),
  URL: encodeURIComponent,
  base64,
};

describe("the hiding of values", () => {
  const passwords = fc.string({ unit: fc.constantFrom(..."aZ7qK2 \"'\\<&%*:#ü\n"), minLength: 6, maxLength: 30 });
  for (const [name, spell] of Object.entries(SPELLINGS)) {
    it(`leaves nothing of a password that is spelled as ${name}`, () => {
      const property = fc.property(passwords, (password) => {
        fc.pre(password.trim() !== "");
        const message = knowing({ values: { password } }).withoutValues(`bad value (${spell(password)}), sorry`);
        assert.equal(message, "bad value ([hidden]), sorry");
      });
      fc.assert(property, { seed: 15 });
    });
  }

  const cases = [
    ["*Zk8vQ2mXw9", "yaml: unknown anchor 'Zk8vQ2mXw9' referenced", /Zk8/],
    ["*ab-cd", "yaml: unknown anchor 'ab-cd' referenced", /ab-cd/],
    ["correcthorsebattery", "cannot unmarshal !!str `correct...` into int", /correct/],
    ["correcthorse #battery", 'Invalid value: "correcthorse"', /correct/],
    ["Zk8vQ2mXw9LpT4rB", 'name "zk8vq2mxw9lp-db" is taken', /zk8/],
    [
      "Zk8vQ2mXw9LpT4rB",
      `header "${base64("me:Zk8vQ2mXw9LpT4rB")}" and "${base64("you:Zk8vQ2mXw9LpT4rB")}"`,
      /[\w+/]{12}/,
    ],
    [48151623, "got 4.8151623e+07", /8151/],
    ["p@s!", 'Invalid value: "p@s!"', /p@s/],
  ];
  for (const [password, message, leak] of cases) {
    it(`finds what is left of a password in: ${message}`, () => {
      assert.match(message, leak);
      assert.doesNotMatch(knowing({ values: { password } }).withoutValues(message), leak);
    });
  }

  it("finds a short Pulumi secret as a word, and Secret data that the chart made up", () => {
    const redactor = knowing({
      secrets: "4711",
      objects: [{ ...secret("login"), data: { key: base64("made-up-here") } }],
    });
    assert.equal(
      redactor.withoutValues("pin 4711 or made-up-here, not 147112"),
      "pin [hidden] or [hidden], not 147112",
    );
  });

  it("leaves names, images and ordinary words that a value happens to hold", () => {
    const objects = [deployment("frontend", "registry.test/frontend:1.2.3")];
    const values = { objects, notes: "The deadline is exceeded when a context waits for too long for anything at all" };
    const message = 'Deployment "frontend": pulling "registry.test/frontend:1.2.3": context deadline exceeded';
    assert.equal(knowing({ values, objects }).withoutValues(message), message);
  });
});
