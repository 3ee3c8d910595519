// The transform streams that the web has ready-made.
(host) => {
  const { concat, toBytes } = host.load("bytes");
  const { TransformStream } = host.load("web/streams");

  class TextDecoderStream extends TransformStream {
    constructor(label, options) {
      const decoder = new (host.load("web/text").TextDecoder)(label, options);
      const pass = (text, controller) => void (text && controller.enqueue(text));
      super({
        transform: (chunk, controller) => pass(decoder.decode(chunk, { stream: true }), controller),
        flush: (controller) => pass(decoder.decode(), controller),
      });
      Object.assign(this, { encoding: decoder.encoding, fatal: decoder.fatal, ignoreBOM: decoder.ignoreBOM });
    }
  }

  class TextEncoderStream extends TransformStream {
    encoding = "utf-8";
    constructor() {
      // The first half of a pair, from the last piece.
      let held = "";
      const pass = (text, controller) => void (text && controller.enqueue(toBytes(text)));
      super({
        transform(chunk, controller) {
          const text = held + chunk;
          held = /[\ud800-\udbff]/.test(text.slice(-1)) ? text.slice(-1) : "";
          pass(text.slice(0, text.length - held.length), controller);
        },
        flush: (controller) => pass(held, controller),
      });
    }
  }

  // The host compresses only whole data, so the output comes at the end.
  function atTheEnd(format, convert) {
    if (!["gzip", "deflate", "deflate-raw"].includes(format)) {
      throw host.load("errors").unsupported(`the format ${format}`);
    }
    const pieces = [];
    return {
      transform: (chunk) => void pieces.push(toBytes(chunk).slice()),
      flush: (controller) => controller.enqueue(convert(concat(pieces))),
    };
  }

  class CompressionStream extends TransformStream {
    constructor(format) {
      super(atTheEnd(format, (bytes) => host.compress(format, bytes, 6)));
    }
  }

  class DecompressionStream extends TransformStream {
    constructor(format) {
      super(atTheEnd(format, (bytes) => host.decompress(format, bytes)));
    }
  }

  return { CompressionStream, DecompressionStream, TextDecoderStream, TextEncoderStream };
};
