const { appendFileSync } = require("node:fs");
const fastify = require("fastify");

// Fastify parses the body before the handler runs, and answers 400 to an empty one that claims to be JSON.
fastify()
  .post("/events", (request, reply) => {
    const line = JSON.stringify({ headers: Object.entries(request.headers), body: request.body ?? null });
    appendFileSync(process.env.REQUEST_LOG, `${line}\n`);
    reply.send();
  })
  .listen({ port: Number(process.env.PORT), host: "127.0.0.1" });
