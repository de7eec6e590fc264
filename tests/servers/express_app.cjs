const { appendFileSync } = require("node:fs");
const express = require("express");

express()
  .use(express.json()) // Answers 413 past 100 kB, which is less than a full batch.
  .post("/events", (request, response) => {
    const line = JSON.stringify({ headers: Object.entries(request.headers), body: request.body ?? null });
    appendFileSync(process.env.REQUEST_LOG, `${line}\n`);
    response.sendStatus(200); // With the body "OK".
  })
  .listen(process.env.PORT, "127.0.0.1");
