// A certified OpenID provider with one client, as the token endpoint. Its variables: PORT, CLIENT_ID, CLIENT_SECRET.
const { pathToFileURL } = require("node:url");

const { PORT, CLIENT_ID, CLIENT_SECRET } = process.env;

// The tests' broker takes only unsigned tokens, which no real provider issues.
function unsignedToken(subject, lifetime) {
  const now = Math.floor(Date.now() / 1000);
  const parts = [{ alg: "none" }, { sub: subject, iat: now - 1, exp: now + lifetime }];
  return parts.map((part) => `${Buffer.from(JSON.stringify(part)).toString("base64url")}.`).join("");
}

async function main() {
  // The package is an ES module, and only `require` looks in NODE_PATH.
  const { default: Provider } = await import(pathToFileURL(require.resolve("oidc-provider")));
  const provider = new Provider(`http://127.0.0.1:${PORT}`, {
    features: { clientCredentials: { enabled: true }, devInteractions: { enabled: false } },
    scopes: ["kafka", "forbidden"],
    clients: [
      {
        client_id: CLIENT_ID,
        client_secret: CLIENT_SECRET,
        grant_types: ["client_credentials"],
        response_types: [],
        redirect_uris: [],
        scope: "kafka",
      },
    ],
  });
  provider.use(async (context, next) => {
    await next();
    if (context.path === "/token") {
      console.log(`token request answered ${context.status}`);
    }
    if (context.body?.access_token) {
      context.body.access_token = unsignedToken(CLIENT_ID, context.body.expires_in);
    }
  });
  provider.listen(Number(PORT), "127.0.0.1");
}

main();
