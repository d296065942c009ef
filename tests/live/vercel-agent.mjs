// A small agent on the Vercel AI SDK, with its default settings: node vercel-agent.mjs PROVIDER JOB
import { readFileSync, writeFileSync } from "node:fs";
import { jsonSchema, stepCountIs, streamText, tool } from "ai";

const [provider, prompt] = process.argv.slice(2);
const { URL: url, KEY: apiKey } = process.env;
const models = {
  openai: (sdk) => sdk.createOpenAI({ baseURL: `${url}/v1`, apiKey })("gpt-5.5"),
  anthropic: (sdk) => sdk.createAnthropic({ baseURL: `${url}/v1`, apiKey })("claude-opus-4-5"),
  google: (sdk) => sdk.createGoogle({ baseURL: `${url}/v1beta`, apiKey })("gemini-3.8-flash"),
};
const strings = (...names) =>
  jsonSchema({
    type: "object",
    properties: Object.fromEntries(names.map((name) => [name, { type: "string" }])),
    required: names,
  });

const result = streamText({
  model: models[provider](await import(`@ai-sdk/${provider}`)),
  prompt,
  reasoning: "high",
  stopWhen: stepCountIs(10),
  tools: {
    read: tool({
      inputSchema: strings("path"),
      execute: ({ path }) => readFileSync(path, "utf8"),
    }),
    view: tool({
      inputSchema: strings("path"),
      execute: ({ path }) => readFileSync(path, "base64"),
      toModelOutput: ({ output }) => ({
        type: "content",
        value: [{ type: "file", mediaType: "image/png", data: { type: "data", data: output } }],
      }),
    }),
    write: tool({
      inputSchema: strings("path", "text"),
      execute: ({ path, text }) => (writeFileSync(path, text), "Written."),
    }),
  },
  onError: ({ error }) => {
    console.error(error);
    process.exitCode = 1;
  },
});
console.log(await result.text);
