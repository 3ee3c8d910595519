// `finished` and `pipeline`.
(host) => {
  const { LIFE } = host.load("streams/base");
  const { aborted, coded } = host.load("errors");
  const { nextTick } = host.load("loop");

  // Calls back once, when the stream is through or has failed. Gives the function that stops listening.
  function finished(stream, ...rest) {
    let done = rest.pop();
    const { readable = true, writable = true, signal } = rest[0] ?? {};
    const [input, output] = [stream._writableState, stream._readableState];
    // Streams of other packages may have only the events.
    let mustEnd = readable && (output ? !output.endEmitted : Boolean(stream.readable));
    let mustFinish = writable && (input ? !input.finished : Boolean(stream.writable));
    const life = stream[LIFE];
    // Its file is closed only then.
    const willClose = life?.autoDestroy && life.emitClose && (readable || !output) && (writable || !input);

    function report(error) {
      const callback = done;
      done = undefined;
      signal?.removeEventListener("abort", abort);
      callback?.(error);
    }
    const abort = () => report(aborted(signal));
    const check = () => mustEnd || mustFinish || willClose || report();
    const premature = () => coded(Error, "ERR_STREAM_PREMATURE_CLOSE", "Premature close");
    const listeners = Object.entries({
      end: () => ((mustEnd = false), check()),
      finish: () => ((mustFinish = false), check()),
      error: report,
      close: () => report(stream.errored ?? (mustEnd || mustFinish ? premature() : undefined)),
    });
    for (const [name, listener] of listeners) stream.on(name, listener);
    signal?.addEventListener("abort", abort);
    nextTick(signal?.aborted ? abort : stream.closed ? listeners.at(-1)[1] : check);
    return () => listeners.forEach(([name, listener]) => stream.removeListener(name, listener));
  }

  // A stage is a stream of Node's or the web's, something to iterate, or a function of the stage before it.
  function run(stages, { signal, end = true }, done) {
    const { Readable } = host.load("streams/readable");
    const { Writable } = host.load("streams/writable");
    const streams = [];
    let pending = 1;
    let failure;
    let result;

    function fail(error) {
      failure ??= error;
      for (const stream of streams) stream.destroy?.(failure);
    }
    function settle(error) {
      if (error) fail(error);
      if (--pending > 0) return;
      signal?.removeEventListener("abort", abort);
      nextTick(done, failure, result);
    }
    const abort = () => fail(aborted(signal));
    function watch(stream, options) {
      pending++;
      streams.push(stream);
      finished(stream, options, settle);
      return stream;
    }
    function source(from) {
      const stream = from.pipe ? from : from.getReader ? Readable.fromWeb(from) : Readable.from(from);
      return streams.includes(stream) ? stream : watch(stream, { writable: false });
    }

    let previous;
    for (const [index, stage] of stages.entries()) {
      const isLast = index === stages.length - 1;
      if (typeof stage === "function") {
        previous = index ? stage(source(previous), { signal }) : stage({ signal });
        if (!isLast) continue;
        pending++;
        const output = previous?.[Symbol.asyncIterator] ? Array.fromAsync(previous).then(() => {}) : previous;
        Promise.resolve(output).then((value) => ((result = value), settle()), settle);
      } else if (index === 0) previous = stage;
      else {
        const web = stage.getWriter ? stage : stage.writable?.getWriter && stage.writable;
        const target = web ? Writable.fromWeb(web, { objectMode: true }) : stage;
        // The standard streams never end.
        const ends = Boolean(target.end) && (end || !isLast);
        if (ends) watch(target, { readable: !isLast });
        else target.on("error", fail);
        source(previous).pipe(target, { end: ends });
        previous = web ? stage.readable : stage;
      }
    }
    if (signal?.aborted) abort();
    else signal?.addEventListener("abort", abort);
    settle();
    return stages.at(-1);
  }

  const listed = (stages) => (stages.length === 1 && Array.isArray(stages[0]) ? stages[0] : stages);
  function pipeline(...stages) {
    const done = stages.pop();
    if (typeof done !== "function") throw host.load("errors").wrongType("callback", "a function");
    return run(listed(stages), {}, done);
  }

  const promised = (work) =>
    new Promise((resolve, reject) => work((error, value) => (error ? reject(error) : resolve(value))));
  const promises = {
    finished: (stream, options) => promised((done) => finished(stream, options, done)),
    pipeline(...stages) {
      const last = stages.at(-1);
      const options = last?.constructor === Object && !last.write && !last.writable ? stages.pop() : {};
      return promised((done) => run(listed(stages), options, done));
    },
  };
  finished[Symbol.for("nodejs.util.promisify.custom")] = promises.finished;
  pipeline[Symbol.for("nodejs.util.promisify.custom")] = promises.pipeline;

  return { finished, pipeline, promises };
};
