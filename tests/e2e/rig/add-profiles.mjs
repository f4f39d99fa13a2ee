// 2026.9.6 keeps auth profiles in SQLite, so they are stored with its own code. All agents inherit them.
// node add-profiles.mjs PACKAGE STORE, where STORE is the JSON of an earlier version's auth-profiles.json.
import { pathToFileURL } from "node:url";

const [folder, text] = process.argv.slice(2);
const { upsertAuthProfile } = await import(pathToFileURL(`${folder}/dist/plugin-sdk/provider-auth.js`).href);
for (const [profileId, credential] of Object.entries(JSON.parse(text).profiles)) {
  upsertAuthProfile({ profileId, credential });
}
process.exit();
