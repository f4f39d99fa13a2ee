from typing import get_args

from sidecar.detect.registry import DETECTORS
from sidecar.model.incidents import Kind
from sidecar.model.wording import KIND_NAMES
from sidecar.rules.load import load_rules


def test_every_kind_has_a_detector_and_a_name_and_is_notified():
    assert set(get_args(Kind)) == set(DETECTORS) == set(KIND_NAMES) == set(load_rules(()).notify.kinds)
