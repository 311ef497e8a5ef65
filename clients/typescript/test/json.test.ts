import assert from "node:assert/strict";
import { test } from "node:test";
import { NotJson, parse, stringify, type Value } from "#internal/json.js";

/** Seeded values that put long runs of digits beside quotes and backslashes. */
function* values(count: number): Generator<Value> {
  let state = 1;
  const below = (limit: number) => (state = (state * 48_271) % 2_147_483_647) % limit;
  const pieces = ['"', "\\", ":", ",", "[", "-", ".", "e", "12345678901234567890", "\u2028", "é"];
  const some = <T>(make: () => T) => Array.from({ length: below(5) }, make);
  const text = () => some(() => pieces[below(pieces.length)]).join("");
  const makers: ((depth: number) => Value)[] = [
    text,
    () => [null, true, false, -0][below(4)] ?? null,
    () => Number.MAX_SAFE_INTEGER - below(3),
    () => (2n ** BigInt(53 + below(200)) + BigInt(below(3))) * (below(2) ? 1n : -1n),
    () => (below(1000) / 7) * 10 ** (below(80) - 40),
    (depth) => some(() => value(depth + 1)),
    (depth) => Object.fromEntries(some(() => [text(), value(depth + 1)])),
  ];
  const value = (depth: number): Value => makers[below(depth < 4 ? 7 : 5)]?.(depth) ?? null;
  while (count--) yield [value(0), value(0)];
}

test("whatever is written is read back exactly", () => {
  for (const value of values(5000)) assert.deepEqual(parse(stringify(value)), value);
});

test("only an integer that is not safe becomes a bigint", () => {
  const text = `[9007199254740991, 9007199254740992, -9007199254740993, 1234567890123456.0,
    0.12345678901234567890, 12345678901234567890e0, 1e-0000000000000001, "9007199254740993"]`;
  assert.deepEqual(parse(text), [
    ...[9007199254740991, 9007199254740992n, -9007199254740993n, 1234567890123456],
    ...[0.12345678901234568, 12345678901234567000, 0.1, "9007199254740993"],
  ]);
});

test("a line with a long integer may also hold millions of escapes", () => {
  const value = ['"\\'.repeat(3_000_000), 2n ** 64n];
  assert.deepEqual(parse(stringify(value)), value);
});

test("values that JSON lacks have a stated form", () => {
  class Row {
    id = 1;
    absent = undefined;
  }
  const forms: [unknown, string][] = [
    [undefined, "null"],
    [[NaN, Infinity, -Infinity, -0, 1e18], '[null,"Infinity","-Infinity",-0.0,1e+18]'],
    [new Array(2).concat(1n), "[null,null,1]"],
    [new Date(0), '"1970-01-01T00:00:00.000Z"'],
    [new Map().set(2, "b").set(1, "a"), '{"2":"b","1":"a"}'],
    [[new Set([1]), new Float64Array([0.5]), new BigInt64Array([1n])], "[[1],[0.5],[1]]"],
    [new Row(), '{"id":1}'],
  ];
  for (const [value, text] of forms) assert.equal(stringify(value), text);
  assert.equal(stringify([Buffer.from("abcd").subarray(1, 3)], true), '["YmM="]');
});

test("a value that JSON would lose is refused", () => {
  const refusals: [unknown, RegExp][] = [
    [Promise.resolve(1), /type Promise/],
    [new Error("x"), /type Error/],
    [new ArrayBuffer(1), /type ArrayBuffer/],
    [() => 1, /a function/],
    [Buffer.from("a"), /bytes/],
    [new Map().set(1, 0).set("1", 0), /two keys/],
    [new Map().set({}, 0), /a key/],
  ];
  for (const [value, why] of refusals) {
    assert.throws(
      () => stringify({ value }),
      (error) => error instanceof NotJson && why.test(error.message),
    );
  }
});
