import inspect
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import vadscore

reference = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "generate_reference.py")))


def test_render_page_equals_committed_page():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.render_page(), "run scripts/generate_reference.py"


def test_parse_arguments_joins_continuation_lines_and_omits_other_sections():
    def add_numbers():
        """Add.

        Args:
            first: A number,
                default: 0.
            **options: Others.

        Raises:
            UsageError: Never.
        """

    assert reference.parse_arguments(add_numbers) == {"first": "A number, default: 0.", "**options": "Others."}


@pytest.mark.parametrize("name", [name for name in vadscore.__all__ if not name.endswith(("Error", "ImageDetector"))])
def test_docstring_of_public_call_lists_every_named_parameter(name):
    documented = getattr(vadscore, name)
    parameters = inspect.signature(documented).parameters.values()
    expected = {parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD}
    assert expected <= {name.lstrip("*") for name in reference.parse_arguments(documented)}
