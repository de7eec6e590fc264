import { createServer } from "node:http";
import { json } from "node:stream/consumers";

// A key is bytes, which need not be text, so decodeURIComponent could throw.
const toBytes = (text) => Buffer.from(unescape(text), "latin1");

createServer(async (request, response) => {
  const key = toBytes(request.headers["kafka-key"] ?? "");
  const tombstone = request.headers["kafka-tombstone"] === "true"; // It has no body.
  const order = tombstone ? { item: "deleted" } : await json(request).catch(() => null);
  if (order === null) {
    response.writeHead(400).end("bad JSON"); // Makes it a dead letter.
    return;
  }
  console.log(request.headers["idempotency-key"], key.toString("hex"), order.item);
  response.writeHead(204).end();
}).listen(process.env.PORT ?? 8080, "127.0.0.1");
