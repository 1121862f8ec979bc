import pytest

from tests.report.browser import MISSING, chromium, find_chromium


@pytest.fixture(scope="package")
def browser():
    if not find_chromium():
        pytest.skip(MISSING)
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Opens a file. Afterwards, no page may have logged an error or asked for anything but itself."""
    pages, complaints = [], []

    def open_page(path, **options):
        page = browser.new_page(offline=True, **options)
        page.set_default_timeout(60_000)
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.context.close()
    assert not complaints
