// Signs in with the TypeScript SDK. It prints the authorization URL, and reads the code from stdin.
import { once } from "node:events";
import { createRequire } from "node:module";

const [nodeModules, serverUrl, redirectUrl] = process.argv.slice(2);
const require = createRequire(`${nodeModules}/`);
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { UnauthorizedError } = require("@modelcontextprotocol/sdk/client/auth.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

const storage = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript SDK", redirect_uris: [redirectUrl] },
  clientInformation: () => storage.client,
  saveClientInformation: (client) => (storage.client = client),
  tokens: () => storage.tokens,
  saveTokens: (tokens) => (storage.tokens = tokens),
  codeVerifier: () => storage.verifier,
  saveCodeVerifier: (verifier) => (storage.verifier = verifier),
  redirectToAuthorization: (url) => console.log(url.href),
};
const createTransport = () => new StreamableHTTPClientTransport(new URL(serverUrl), { authProvider });
const createClient = () => new Client({ name: "test", version: "1" });

const transport = createTransport();
await createClient().connect(transport).catch((error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
});
await transport.finishAuth(String((await once(process.stdin, "data"))[0]).trim());

// An invalid access token makes the SDK use its refresh token.
storage.tokens.access_token += "0";
const client = createClient();
await client.connect(createTransport());
console.log(JSON.stringify(await client.callTool({ name: "get_order", arguments: { order_id: "1" } })));
await client.close();
