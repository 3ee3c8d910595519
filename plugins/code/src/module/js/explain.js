// Says where in its author's files an error came from.
(host) => {
  const DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

  // The numbers of one segment of a source map: five bits to a digit, and the sign in the lowest.
  function numbers(segment) {
    const found = [];
    let [value, shift] = [0, 0];
    for (const letter of segment) {
      const digit = DIGITS.indexOf(letter);
      value += (digit & 31) << shift;
      shift += 5;
      if (digit & 32) continue;
      found.push(value & 1 ? -(value >> 1) : value >> 1);
      [value, shift] = [0, 0];
    }
    return found;
  }

  // For each line of a bundle, as `FILE:LINE`, where its first word came from.
  function origins(source) {
    const encoded = source.match(/\n\/\/# sourceMappingURL=data:application\/json;base64,(\S+)\s*$/)?.[1];
    if (!encoded) return [];
    const { sources, mappings } = JSON.parse(host.decode(Uint8Array.fromBase64(encoded)));
    let [file, line] = [0, 1];
    return mappings.split(";").map((segments) => {
      let first;
      for (const [, toFile, toLine] of segments.split(",").map(numbers)) {
        if (toFile === undefined) continue;
        [file, line] = [file + toFile, line + toLine];
        first ??= `${sources[file]}:${line}`;
      }
      return first;
    });
  }

  return (error, file, source) => {
    if (!(error instanceof Error)) {
      return (typeof error === "object" ? JSON.stringify(error) : String(error)).toWellFormed();
    }
    const lines = origins(source);
    const places = [...error.stack.matchAll(/^ *at (?:.*?\()?(.+?):(\d+)(?::\d+)?\)?$/gm)]
      .filter(([, name]) => name === file)
      .map(([, name, line]) => lines[line - 1] ?? `${name}:${line}`);
    if (places.length > 1) host.log(places.map((place) => `at ${place}\n`).join(""));
    const own = places.find((place) => !/node_modules\/|^tidecell\.js:/.test(place)) ?? places[0];
    return (own ? `${own}: ${error}` : `${error}`).toWellFormed();
  };
};
