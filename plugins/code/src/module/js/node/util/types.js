// `node:util/types`.
() => {
  const kindOf = (value) => Object.prototype.toString.call(value).slice(8, -1);
  const isKind = (kinds) => (value) => Object(value) === value && kinds.includes(kindOf(value));
  const BOXES = ["BigInt", "Boolean", "Number", "String", "Symbol"];

  const types = {
    isAnyArrayBuffer: isKind(["ArrayBuffer", "SharedArrayBuffer"]),
    isArgumentsObject: isKind(["Arguments"]),
    isArrayBufferView: ArrayBuffer.isView,
    isAsyncFunction: isKind(["AsyncFunction", "AsyncGeneratorFunction"]),
    isBoxedPrimitive: isKind(BOXES),
    isGeneratorFunction: isKind(["GeneratorFunction", "AsyncGeneratorFunction"]),
    isGeneratorObject: isKind(["Generator", "AsyncGenerator"]),
    isNativeError: isKind(["Error"]),
    isTypedArray: (value) => ArrayBuffer.isView(value) && !(value instanceof DataView),
  };
  const KINDS = `ArrayBuffer BigInt64Array BigUint64Array CryptoKey DataView Date Float32Array Float64Array Int8Array
    Int16Array Int32Array Map Promise RegExp Set SharedArrayBuffer Uint8Array Uint8ClampedArray Uint16Array Uint32Array
    WeakMap WeakSet`;
  for (const kind of KINDS.split(/\s+/)) types[`is${kind}`] = isKind([kind]);
  for (const kind of BOXES) types[`is${kind}Object`] = isKind([kind]);
  return types;
};
