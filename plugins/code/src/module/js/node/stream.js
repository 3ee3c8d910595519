// `node:stream`.
(host) => {
  const { Stream, addAbortSignal } = host.load("streams/base");
  return Object.assign(Stream, {
    Stream,
    Readable: host.load("streams/readable").Readable,
    Writable: host.load("streams/writable").Writable,
    ...host.load("streams/duplex"),
    ...host.load("streams/pipeline"),
    addAbortSignal,
    getDefaultHighWaterMark: (objectMode) => (objectMode ? 16 : 16384),
    isErrored: (stream) => Boolean(stream.errored),
    isReadable: (stream) => Boolean(stream.readable),
    ...host.load("errors").missing("stream", "compose duplexPair setDefaultHighWaterMark"),
  });
};
