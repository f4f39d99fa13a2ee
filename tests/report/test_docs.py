from tests.support.docs import run_page
from tests.support.programs import need


def test_the_examples_of_the_manual(serve, night_log, tmp_path):
    need("curl")
    need("jq")
    daemon = serve()
    env = {"SIDECAR_URL": daemon.url, "SIDECAR_DATA": str(daemon.data), "TZ": "UTC", "COLUMNS": "80"}

    assert run_page("docs/cli.md", tmp_path, replace={"http://127.0.0.1:4319": daemon.url}, env=env) > 10
