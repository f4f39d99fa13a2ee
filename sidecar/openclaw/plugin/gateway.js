// What the plugin reads from the gateway and does to it, beyond answering hooks.
import fs from "node:fs";
import { createRequire } from "node:module";

const SWITCH_FIELDS = ["providerOverride", "modelOverride", "modelOverrideSource", "liveModelSwitchPending"];

export const modelOf = (provider, name) => (provider && name ? `${provider}/${name}` : undefined);

export function overrideFor(model) {
  const slash = model.indexOf("/");
  return { providerOverride: model.slice(0, slash), modelOverride: model.slice(slash + 1) };
}

// Throws where the gateway does not show it.
export function storedEntry(api, run) {
  const { session } = api.runtime.agent;
  const { agentId, sessionKey, storePath } = place(api, run);
  return session.getSessionEntry
    ? session.getSessionEntry({ agentId, sessionKey, storePath })
    : session.loadSessionStore(storePath)[sessionKey];
}

export function overrideIn(entry) {
  if (!entry?.modelOverride) return null;
  const model = modelOf(entry.providerOverride ?? "unknown", entry.modelOverride);
  return { model, source: entry.modelOverrideSource === "auto" ? "auto" : "user" };
}

// On 2026.3.28 a pin drops the session's profile, and a candidate that was set up with it is then cancelled.
export async function restoreProfile(api, run, { authProfileOverride, authProfileOverrideSource }, model) {
  if (!authProfileOverride) return;
  const { updateSessionStore } = sdk("config-runtime");
  await updateSessionStore(place(api, run).storePath, ({ [run.session]: entry }) => {
    if (overrideIn(entry)?.model !== model || entry.authProfileOverride) return;
    Object.assign(entry, { authProfileOverride, authProfileOverrideSource });
  });
}

// Makes the gateway leave its candidate if the next call fails too, and gives the function that takes this back.
// Unlike `sessions.patch`, it is atomic and cannot be taken for the user's choice.
export async function armSwitch(api, run, model) {
  const { patchSessionEntry } = api.runtime.agent.session;
  const patch = (update) => patchSessionEntry({ ...place(api, run), update, replaceEntry: true, preserveActivity: true });
  const armed = { ...overrideFor(model), modelOverrideSource: "auto" };
  let before;
  await patch((entry) => {
    if (entry.modelOverride) return null;
    before = entry.modelOverrideSource;
    return { ...entry, ...armed, liveModelSwitchPending: true };
  });
  return () =>
    patch((entry) => {
      if (Object.entries(armed).some(([key, value]) => entry[key] !== value)) return null;
      const rest = Object.fromEntries(Object.entries(entry).filter(([key]) => !SWITCH_FIELDS.includes(key)));
      return before && before !== "auto" ? { ...rest, modelOverrideSource: before } : rest;
    });
}

// Ends the attempt that is running, as `/stop` does. No hook can, and `chat.abort` does not reach a channel's turn.
export function abortAttempt(run) {
  const handle = globalThis[Symbol.for("openclaw.embeddedRunState")]?.activeRuns?.get(run.sessionId);
  handle?.abort();
  return Boolean(handle);
}

// The running gateway's own copy, wherever it is installed. An `import()` goes through the plugin loader of 2026.9.6,
// which stalls the gateway for 20 s over it.
export function sdk(name) {
  return createRequire(fs.realpathSync(process.argv[1]))(`openclaw/plugin-sdk/${name}`);
}

function place(api, run) {
  const storePath = api.runtime.agent.session.resolveStorePath(api.config?.session?.store, { agentId: run.agent });
  return { agentId: run.agent, sessionKey: run.session, storePath };
}
