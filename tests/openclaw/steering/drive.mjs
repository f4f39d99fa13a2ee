// Calls the plugin's hooks with no gateway round it, and prints what they gave and how long they took.
// node drive.mjs CONFIG STEPS, where STEPS is a JSON list of [hook, event, context].
import plugin from "../../../sidecar/openclaw/plugin/index.js";

const [pluginConfig, steps] = process.argv.slice(2).map((text) => JSON.parse(text));
const hooks = {};
const warnings = [];
const session = { resolveStorePath: () => "", getSessionEntry: () => ({}) };
plugin.register({
  pluginConfig,
  config: {},
  logger: { warn: (text) => warnings.push(text) },
  runtime: { version: "2026.4.29", agent: { session, resolveAgentDir: () => "agent" } },
  on: (name, hook) => (hooks[name] = hook),
  registerService() {},
});

const results = [];
const ms = [];
for (const [name, event, context] of steps) {
  if (event?.message) event.message.timestamp = Date.now() + results.length;
  const began = performance.now();
  results.push((await hooks[name]?.(event, context)) ?? null);
  ms.push(performance.now() - began);
}
process.stdout.write(JSON.stringify({ results, ms, warnings, hooks: Object.keys(hooks) }), () => process.exit());
