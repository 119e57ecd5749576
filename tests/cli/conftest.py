import pytest


@pytest.fixture(autouse=True)
def skip_charts(request):
    """Only the demo's test draws the charts."""
    if "demo" not in request.node.name:
        request.getfixturevalue("blank_charts")
