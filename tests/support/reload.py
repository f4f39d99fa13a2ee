"""Changes rules files as Kubernetes does, and asks a daemon which rules are in force."""

import json
import shutil


class ConfigMap:
    """A mount as the kubelet writes it: each file is a link through `..data` into a folder that is replaced whole."""

    def __init__(self, folder, files):
        self.folder, self._swaps = folder, 0
        self.swap(files)
        for name in files:
            (folder / name).symlink_to(f"..data/{name}")

    def swap(self, files):
        old, new = (self.folder / f"..version_{self._swaps + step}" for step in (0, 1))
        self._swaps += 1
        new.mkdir(parents=True)
        for name, content in files.items():
            (new / name).write_text(content)
        (self.folder / "..data_tmp").symlink_to(new.name)
        (self.folder / "..data_tmp").replace(self.folder / "..data")
        shutil.rmtree(old, ignore_errors=True)


def chain(primary, *fallbacks):
    return {"agents": {"defaults": {"model": {"primary": primary, "fallbacks": list(fallbacks)}}}}


def primary_of(sidecar):
    """The model that a new turn is given, or None if the rules name none."""
    decision = json.loads(sidecar.send("POST", "/v1/turns", {"session": "asking"})[1])
    if "turn" in decision:
        sidecar.call("DELETE", f"/v1/turns/{decision['turn']}")
    return decision.get("model")


def rules_version(sidecar):
    return sidecar.call("GET", "/v1/rules")["version"]


def rules_error(sidecar):
    return sidecar.call("GET", "/v1/rules")["error"]
