// 2026.3.28 logs to /tmp/openclaw whatever its config says, and to TMPDIR only when that folder is closed to it.
// Closing it keeps a test's loops out of the next test, and out of the log of a real gateway on this machine.
const fs = require("node:fs");

const lstatSync = fs.lstatSync;
fs.lstatSync = (path, ...rest) => {
  if (path === "/tmp/openclaw") throw Object.assign(new Error("permission denied"), { code: "EACCES" });
  return lstatSync(path, ...rest);
};
