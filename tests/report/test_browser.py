"""The committed pages and a fresh one, in a real browser."""

import shutil
from pathlib import Path

import pytest

import bayes_vs_mle as bvm

pytestmark = pytest.mark.browser

REPORTS = Path(__file__).parents[2] / "reports"
PHONE = {"width": 390, "height": 800}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    problem = bvm.get_problem("line", size=12)
    path = tmp_path_factory.mktemp("page") / "fresh.html"
    return bvm.compare(problem).report(path, bvm.repeat(problem, repeats=20))


@pytest.fixture(params=["fresh", "index", *bvm.list_problems()])
def path(request):
    if request.param == "fresh":
        return request.getfixturevalue("fresh")
    return REPORTS / f"{request.param}.html"


def visible_pictures(page):
    return [image.get_attribute("src") for image in page.locator(".slider img:visible").all()]


def test_a_page_works_offline_on_a_phone(browser, path):
    assert path.stat().st_size < 1_500_000
    with browser.new_context(viewport=PHONE, offline=True) as context:
        page, errors, requests = context.new_page(), [], []
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        assert page.evaluate("[...document.images].every(i => i.naturalWidth > 0 && i.alt)")
        for slider in page.locator(".slider input").all():
            seen = []
            for position in range(int(slider.get_attribute("max")) + 1):
                slider.fill(str(position))
                seen.append((page.inner_text("output"), *visible_pictures(page)))
            for part in zip(*seen, strict=True):
                assert len(set(part)) == len(seen) > 1
        assert not errors
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def test_without_javascript_every_frame_is_shown(browser, fresh):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(fresh.as_uri())
        assert page.locator(".frame:visible").count() == page.locator(".frame").count() > 1
        assert not page.locator(".slider input").is_visible()


def test_the_gallery_stays_small():
    assert 0 < sum(path.stat().st_size for path in REPORTS.iterdir()) < 15_000_000
