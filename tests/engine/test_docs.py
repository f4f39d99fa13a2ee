import pytest

from tests.support.docs import run_page


@pytest.mark.parametrize("page", ["docs/engine.md", "docs/errors.md"])
def test_the_examples_print_what_the_page_says(page, tmp_path):
    run_page(page, tmp_path)
