"""A wall clock for a daemon that a test can set, made by libfaketime."""

import subprocess

from tests.support.programs import need


class Clock:
    def __init__(self, file):
        library = subprocess.check_output([need("faketime"), "-m", "now", "printenv", "LD_PRELOAD"], text=True).strip()
        self._file, self._offset = file, 0
        self.env = {"LD_PRELOAD": library, "FAKETIME_TIMESTAMP_FILE": str(file), "FAKETIME_NO_CACHE": "1"}
        self.env["FAKETIME_DONT_FAKE_MONOTONIC"] = "1"
        self.step(0)

    def step(self, seconds):
        self._offset += seconds
        self._file.with_suffix(".new").write_text(f"{self._offset:+d}\n")
        self._file.with_suffix(".new").replace(self._file)
