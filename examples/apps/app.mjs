import { createServer } from "node:http";
import { unescape } from "node:querystring";
import { json } from "node:stream/consumers";

createServer(async (request, response) => {
  const order = await json(request).catch(() => null);
  if (order === null) {
    response.writeHead(400).end("bad JSON"); // Makes it a dead letter.
    return;
  }
  const key = unescape(request.headers["kafka-key"] ?? "");
  console.log(request.headers["idempotency-key"], key, order.item);
  response.writeHead(204).end();
}).listen(process.env.PORT ?? 8080, "127.0.0.1");
