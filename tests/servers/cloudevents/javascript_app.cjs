const { appendFileSync } = require("node:fs");
const { createServer } = require("node:http");
const { text } = require("node:stream/consumers");
const { HTTP } = require("cloudevents");

function read(headers, body) {
  try {
    const event = HTTP.toEvent({ headers, body });
    event.validate();
    const { data, ...attributes } = event;
    return { attributes, data: typeof data === "object" ? JSON.stringify(data) : (data ?? "") };
  } catch (error) {
    return { error: String(error) };
  }
}

createServer(async (request, response) => {
  const body = await text(request);
  if (request.method === "POST") {
    appendFileSync(process.env.REQUEST_LOG, `${JSON.stringify(read(request.headers, body))}\n`);
  }
  response.writeHead(204).end();
}).listen(process.env.PORT, "127.0.0.1");
