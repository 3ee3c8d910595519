// `node:assert`. Its own messages show both values, but no diff.
(host) => {
  const inspect = (value) => host.load("util/inspect").inspect(value, { depth: 6 });
  const isDeepEqual = (one, other, isStrict) => host.load("util/equal").isDeepEqual(one, other, isStrict);

  class AssertionError extends Error {
    constructor({ message, actual, expected, operator }) {
      super(message ?? `Expected ${inspect(actual)} to be ${operator} ${inspect(expected)}`);
      const generatedMessage = message === undefined;
      const [name, code] = ["AssertionError", "ERR_ASSERTION"];
      Object.assign(this, { name, code, generatedMessage, actual, expected, operator });
    }
  }

  function fail(message, actual, expected, operator) {
    throw message instanceof Error ? message : new AssertionError({ message, actual, expected, operator });
  }

  function ok(value, message) {
    if (!value) fail(message ?? "The expression evaluated to a falsy value", value, true, "==");
  }

  const checks = { AssertionError, ok, fail: (message = "Failed") => fail(message, undefined, undefined, "fail") };
  const COMPARISONS = [
    ["equal", "notEqual", (one, other) => one == other || Object.is(one, other)],
    ["strictEqual", "notStrictEqual", Object.is],
    ["deepEqual", "notDeepEqual", (one, other) => isDeepEqual(one, other, false)],
    ["deepStrictEqual", "notDeepStrictEqual", (one, other) => isDeepEqual(one, other, true)],
    ["match", "doesNotMatch", (text, pattern) => typeof text === "string" && pattern.test(text)],
  ];
  for (const [name, opposite, holds] of COMPARISONS) {
    checks[name] = (one, other, message) => void (holds(one, other) || fail(message, one, other, name));
    checks[opposite] = (one, other, message) => void (holds(one, other) && fail(message, one, other, opposite));
  }

  // `expected` is a class, a pattern, a function that judges, or the properties to have.
  function fits(error, expected) {
    if (expected instanceof RegExp) return expected.test(String(error));
    if (typeof expected === "function") {
      if (expected.prototype && error instanceof expected) return true;
      return expected !== Error && !Error.isPrototypeOf(expected) && expected(error) === true;
    }
    const keys = [...Object.keys(expected), ...(expected instanceof Error ? ["name", "message"] : [])];
    return keys.every((key) => {
      const [found, wanted] = [error?.[key], expected[key]];
      if (wanted instanceof RegExp && typeof found === "string") return wanted.test(found);
      return isDeepEqual(found, wanted, true);
    });
  }

  // Each of these gives a list of what was thrown: one thing, or none.
  function thrownBy(work) {
    try {
      work();
      return [];
    } catch (error) {
      return [error];
    }
  }
  const rejectionOf = (work) =>
    (typeof work === "function" ? work() : work).then(
      () => [],
      (error) => [error],
    );

  function expectOne(thrown, operator, expected, message) {
    if (typeof expected === "string") [expected, message] = [undefined, expected];
    if (thrown.length === 0) fail(message ?? "Missing expected exception.", undefined, expected, operator);
    if (expected && !fits(thrown[0], expected)) fail(message, thrown[0], expected, operator);
  }

  function expectNone(thrown, operator, expected) {
    if (thrown.length === 0) return;
    if (expected && typeof expected !== "string" && !fits(thrown[0], expected)) throw thrown[0];
    fail(`Got unwanted exception: ${thrown[0]}`, thrown[0], expected, operator);
  }

  Object.assign(checks, {
    throws: (work, ...rest) => expectOne(thrownBy(work), "throws", ...rest),
    rejects: async (work, ...rest) => expectOne(await rejectionOf(work), "rejects", ...rest),
    doesNotThrow: (work, expected) => expectNone(thrownBy(work), "doesNotThrow", expected),
    doesNotReject: async (work, expected) => expectNone(await rejectionOf(work), "doesNotReject", expected),
    ifError(value) {
      if (value === undefined || value === null) return;
      fail(`ifError got unwanted exception: ${value.message ?? inspect(value)}`, value, null, "ifError");
    },
  });

  const strict = Object.assign((...args) => ok(...args), checks, {
    equal: checks.strictEqual,
    notEqual: checks.notStrictEqual,
    deepEqual: checks.deepStrictEqual,
    notDeepEqual: checks.notDeepStrictEqual,
  });
  strict.strict = strict;
  return Object.assign(ok, checks, { strict });
};
