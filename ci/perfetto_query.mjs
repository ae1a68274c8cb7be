// Loads a trace into Perfetto's trace processor, and prints the strings that a query gives.
//
//   node perfetto_query.mjs UI_FOLDER TRACE SQL
//
// UI_FOLDER is a build of Perfetto's UI. Its engine is the trace processor as WebAssembly, in a web
// worker that speaks the messages of Perfetto's trace_processor.proto.

import { webcrypto } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { runInNewContext } from "node:vm";

const [folder, trace, sql] = process.argv.slice(2);

// Field numbers of TraceProcessorRpc, of QueryResult and of its batches, and then the methods.
const [REQUEST, FATAL_ERROR, TRACE_DATA, QUERY_ARGS] = [2, 5, 101, 103];
const RESULTS = { append: 201, query: 203, finalize: 212 };
const [ERROR, BATCH, STRING_CELLS] = [2, 3, 5];
const [APPEND, FINALIZE, QUERY] = [1, 2, 3];

const varint = (number) => (number < 128 ? [number] : [number | 128, ...varint(number >>> 7)]);
const nested = (field, bytes) =>
  Buffer.concat([Buffer.from([...varint(8 * field + 2), ...varint(bytes.length)]), bytes]);

// The contents of each length-delimited field of a message that has this number.
function fields(message, wanted) {
  let at = 0;
  const next = () => (message[at] < 128 ? message[at++] : message[at++] - 128 + 128 * next());
  const found = [];
  while (at < message.length) {
    const key = next();
    const length = [() => (next(), 0), () => 8, next, null, null, () => 4][key & 7]();
    if (key === 8 * wanted + 2) found.push(message.subarray(at, at + length));
    at += length;
  }
  return found;
}

// What the engine needs of a web worker.
const worker = {
  console: { log() {}, warn() {}, error: console.error },
  WorkerGlobalScope: class {},
  location: { href: "" },
  XMLHttpRequest: class {
    open(_, name) {
      this.response = readFileSync(join(folder, name));
    }
    send() {}
  },
  crypto: webcrypto,
  ...{ Uint8Array, TextDecoder, performance, setTimeout, clearTimeout },
};
worker.self = worker;
runInNewContext(readFileSync(join(folder, "engine_bundle.js"), "utf8"), worker);
// The rest of its start waits on promises alone, so one turn of the event loop ends it.
await new Promise(setImmediate);

const replies = [];
const port = { postMessage: (bytes) => replies.push(Buffer.from(bytes)) };
worker.onmessage({ data: port });
for (const [method, argument] of [
  [APPEND, nested(TRACE_DATA, readFileSync(trace))],
  [FINALIZE, Buffer.of()],
  [QUERY, nested(QUERY_ARGS, nested(1, Buffer.from(sql)))],
]) {
  port.onmessage({ data: nested(1, Buffer.concat([Buffer.of(8 * REQUEST, method), argument])) });
}

const messages = fields(Buffer.concat(replies), 1);
const within = (outer, field) => outer.flatMap((message) => fields(message, field));
const errors = [
  ...within(messages, FATAL_ERROR),
  ...within(within(messages, RESULTS.append), ERROR),
  ...within(within(messages, RESULTS.query), ERROR),
  // Its error is its first field.
  ...within(within(messages, RESULTS.finalize), 1),
].filter((error) => error.length > 0);
if (errors.length > 0) throw new Error(errors.join("\n"));
const cells = within(within(within(messages, RESULTS.query), BATCH), STRING_CELLS);
process.stdout.write(cells.join("").replaceAll("\0", "\n"));
