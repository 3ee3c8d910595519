// Errors that many files throw.
() => {
  const coded = (Kind, code, message) => Object.assign(new Kind(message), { code });
  const unsupported = (what) => new TypeError(`${what} is not supported here`);

  return {
    coded,
    unsupported,
    wrongType: (name, wanted) => coded(TypeError, "ERR_INVALID_ARG_TYPE", `The "${name}" argument must be ${wanted}`),
    outOfRange: (name, value) => coded(RangeError, "ERR_OUT_OF_RANGE", `"${name}" is out of range. Received ${value}`),

    // Node's own modules throw this, where the web's throw the signal's reason.
    aborted(signal) {
      const error = coded(Error, "ABORT_ERR", "The operation was aborted");
      return Object.assign(error, { name: "AbortError", cause: signal?.reason });
    },

    // Functions that throw, so that a package which imports one and never calls it still loads.
    missing(owner, names) {
      const refuse = (name) =>
        function () {
          throw unsupported(`${owner}.${name}`);
        };
      return Object.fromEntries(names.split(/\s+/).map((name) => [name, refuse(name)]));
    },

    // To ignore an option could lose data.
    refuseOthers(options, known) {
      for (const [name, value] of Object.entries(options)) {
        if (value !== undefined && !known.includes(name)) throw unsupported(`the option \`${name}\``);
      }
    },
  };
};
