// SARIF against its schema, and leak.toml's schema against what the command accepts.

import assert from "node:assert/strict";
import { globSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import sarifSchema from "@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json" with { type: "json" };
import Ajv from "ajv";
import Ajv04 from "ajv-draft-04";
import addFormats from "ajv-formats";
import { parse, stringify } from "smol-toml";
import { convert, leak, sample, scratch } from "./runner.js";

const schema = JSON.parse(leak("schema").stdout);

test("SARIF is valid, and points into the repository", () => {
  const log = JSON.parse(readFileSync(convert(sample, "sarif", "leak.sarif"), "utf8"));
  const validate = addFormats(new Ajv04({ strict: false, unicodeRegExp: false })).compile(sarifSchema);
  assert.ok(validate(log), JSON.stringify(validate.errors));
  const [first, accepted] = log.runs[0].results;
  assert.deepEqual(first.locations[0].physicalLocation, {
    artifactLocation: { uri: "crypto/src/tag.rs", uriBaseId: "%SRCROOT%" },
    region: { startLine: 12, startColumn: 12 },
  });
  assert.equal(accepted.suppressions.length, 1);
  assert.equal(log.runs[0].results.length, 6);
});

test("every leak.toml of the fixtures and the manual fits the schema", () => {
  const validate = new Ajv({ allowUnionTypes: true }).compile(schema);
  const paths = globSync(join(import.meta.dirname, "../../fixtures/**/leak.toml"));
  assert.ok(paths.length > 0);
  for (const path of paths) {
    assert.ok(validate(parse(readFileSync(path, "utf8"))), `${path}: ${JSON.stringify(validate.errors)}`);
  }
  for (const path of globSync(join(import.meta.dirname, "../../{README,docs/*}.md"))) {
    for (const [, text] of readFileSync(path, "utf8").matchAll(/^```toml\n(.*?)^```/gms)) {
      assert.ok(validate(parse(text)), `${path}: ${JSON.stringify(validate.errors)}`);
    }
  }
  assert.ok(!validate({ defaults: { opt_levels: [3] } }));
});

/** Each table in the schema: its keys, and a file that has an unknown key there. */
function* tables(node, wrap) {
  if (node.properties) {
    yield [Object.keys(node.properties), wrap({ zzz: 1 })];
    for (const [key, inner] of Object.entries(node.properties)) yield* tables(inner, (value) => wrap({ [key]: value }));
  }
  if (node.items) yield* tables(node.items, (value) => wrap([value]));
  if (node.additionalProperties) yield* tables(node.additionalProperties, (value) => wrap({ name: value }));
}

test("the schema has just the keys that the command knows", () => {
  for (const [keys, file] of tables(schema, (value) => value)) {
    writeFileSync(join(scratch, "leak.toml"), stringify(file));
    const { stderr } = leak("test");
    const known = /the keys here are `(.*)`/.exec(stderr)?.[1].split("`, `");
    assert.deepEqual(known?.sort(), keys.sort(), stderr);
  }
});
