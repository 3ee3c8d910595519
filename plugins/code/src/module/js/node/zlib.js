// `node:zlib`. The host works on whole data, so a stream gives its output at the end.
(host) => {
  const { concat } = host.load("bytes");
  const { dataBytes, present } = host.load("encodings");
  const { coded, missing, refuseOthers } = host.load("errors");
  // These tune the speed or the size, and leave the data as it is.
  const HARMLESS = ["level", "chunkSize", "memLevel", "strategy", "flush"];

  const compress = (format) => (bytes, level) => host.compress(format, bytes, level >= 0 ? level : 6);
  const decompress = (format) => (bytes) => {
    try {
      return host.decompress(format ?? (bytes[0] === 0x1f ? "gzip" : "deflate"), bytes);
    } catch (error) {
      throw coded(Error, "Z_DATA_ERROR", error.message);
    }
  };
  const WORK = {
    gzip: compress("gzip"),
    deflate: compress("deflate"),
    deflateRaw: compress("deflate-raw"),
    gunzip: decompress("gzip"),
    inflate: decompress("deflate"),
    inflateRaw: decompress("deflate-raw"),
    unzip: decompress(),
  };

  const zlib = {
    constants: {
      ...{ Z_NO_COMPRESSION: 0, Z_BEST_SPEED: 1, Z_BEST_COMPRESSION: 9, Z_DEFAULT_COMPRESSION: -1 },
      ...{ Z_NO_FLUSH: 0, Z_SYNC_FLUSH: 2, Z_FULL_FLUSH: 3, Z_FINISH: 4, Z_DEFAULT_STRATEGY: 0 },
    },
    ...missing(
      "zlib",
      `brotliCompress brotliCompressSync brotliDecompress brotliDecompressSync crc32 createBrotliCompress
      createBrotliDecompress`,
    ),
  };

  for (const [name, work] of Object.entries(WORK)) {
    function run(data, options) {
      refuseOthers(options ?? {}, [...HARMLESS, "maxOutputLength"]);
      const bytes = work(dataBytes(data), options?.level);
      if (bytes.length > options?.maxOutputLength) {
        throw coded(RangeError, "ERR_BUFFER_TOO_LARGE", `the output is over ${options.maxOutputLength} bytes`);
      }
      return present(bytes);
    }
    function callBack(done, ...args) {
      let results;
      try {
        results = [null, run(...args)];
      } catch (error) {
        results = [error];
      }
      host.load("timers").setImmediate(done, ...results);
    }
    zlib[`${name}Sync`] = run;
    zlib[name] = (...args) => callBack(args.pop(), ...args);
    zlib[`create${name[0].toUpperCase()}${name.slice(1)}`] = (options) => {
      const pieces = [];
      return new (host.load("node/stream").Transform)({
        transform: (chunk, _, done) => (pieces.push(new Uint8Array(chunk)), done()),
        flush: (done) => callBack(done, concat(pieces), options),
      });
    };
  }
  return zlib;
};
