"""Drives the dashboards in a real Chromium."""

from contextlib import contextmanager

import httpx2
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import sync_playwright

from tests.support.outside import program
from tests.support.processes import eventually

LAPTOP = {"width": 1366, "height": 768}
POLLING_MS = 50
_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    # Under a debugger, which Playwright is, V8 would parse Plotly four more times to find these positions.
    "--js-flags=--no-enable-lazy-source-positions",
]
# With no graphics card, the pulse of a placeholder takes the processor from the server that it waits for.
_STILL = """{
    const sheet = new CSSStyleSheet();
    sheet.replaceSync('*, ::before, ::after { animation: none !important; }');
    document.adoptedStyleSheets.push(sheet);
}"""
_MARK = "() => [...document.querySelectorAll('.tm-drawn')].map(mark => mark.dataset.at).join()"
# The script has ended anew, nothing is a leftover or a placeholder, and each chart and grid is there.
_DRAWN = f"""before => {{
    const mark = ({_MARK})();
    return mark && mark !== before && !mark.includes(',')
        && document.querySelector('[data-test-script-state="notRunning"]')
        && !document.querySelector('[data-stale="true"], [data-testid="stSkeleton"]')
        && [...document.querySelectorAll('[data-testid="stPlotlyChart"]')].every(
            chart => chart.querySelector('.main-svg .xtick'))
        && [...document.querySelectorAll('[data-testid="stDataFrame"]')].every(
            grid => grid.querySelector('canvas'));
}}"""
_POSITION = """(chart, [x, y]) => {
    chart.scrollIntoView({block: 'center'});
    const box = chart.getBoundingClientRect(), {xaxis, yaxis} = chart._fullLayout;
    return [box.left + xaxis._offset + xaxis.d2p(x), box.top + yaxis._offset + yaxis.d2p(y)];
}"""


@contextmanager
def chromium(**options):
    """One profile, whose tabs share what it has downloaded and compiled."""
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        # An incognito profile would compile Streamlit and Plotly anew for each visit.
        browser = playwright.chromium.launch_persistent_context(
            "", executable_path=path, args=_FLAGS, viewport=LAPTOP, **options
        )
        browser.add_init_script(_STILL)
        yield browser
        browser.close()


def wait_until_served(url, **options):
    def answers():
        try:
            return httpx2.get(f"{url}/_stcore/health", trust_env=False, **options).is_success
        except httpx2.TransportError:
            return False

    eventually(answers)


class Visitor:
    """One browser tab, whose actions return once the page has been drawn."""

    def __init__(self, browser, url):
        self.url = url
        self.page = browser.new_page()
        self.page.set_default_timeout(90_000)
        self.main = self.page.get_by_test_id("stMain")
        self.sidebar = self.page.get_by_test_id("stSidebar")

    def close(self):
        self.page.close()

    @contextmanager
    def redrawing(self):
        before = self.page.evaluate(_MARK)
        yield
        try:
            self.page.wait_for_function(_DRAWN, arg=before, polling=POLLING_MS)
        except PlaywrightTimeout:
            raise AssertionError(f"{self.page.url} was not drawn. It shows: {self.text()}") from None

    def open(self, path=""):
        with self.redrawing():
            self.page.goto(f"{self.url}/{path}")

    def click(self, locator):
        with self.redrawing():
            locator.click()

    def go(self, title):
        self.click(self.sidebar.get_by_test_id("stPageLink-NavLink").filter(has_text=title))

    def press(self, name):
        self.click(self.page.get_by_role("button", name=name).first)

    def fill(self, label, text):
        with self.redrawing():
            self.main.get_by_label(label, exact=True).fill(text)
            self.page.keyboard.press("Enter")

    def tab(self, name):
        self.click(self.page.get_by_role("tab", name=name))

    def choose(self, name):
        self.click(self.main.get_by_role("radio", name=name, exact=True))

    def tour(self, *, lists=True):
        """Each page, tab and list of requests: its name, and the action that opens it from the one before."""
        titles = self.sidebar.get_by_test_id("stPageLink-NavLink").all_inner_texts()
        titles = [title.splitlines()[-1] for title in titles]
        for title in [*titles[1:], titles[0]]:
            yield title, lambda title=title: self.go(title)
            for name in self.page.get_by_role("tab", selected=False).all_inner_texts():
                yield f"{title}: {name}", lambda name=name: self.tab(name)
            if lists and title == "Requests":
                for name in self.main.get_by_role("radio", checked=False).all_inner_texts():
                    yield f"{title}: {name}", lambda name=name: self.choose(name)

    def click_point(self, x, y):
        """On the first chart, at these values of its axes."""
        left, top = self.main.locator(".js-plotly-plot").first.evaluate(_POSITION, [x, y])
        self.page.mouse.move(left, top)
        self.page.locator(".hovertext").wait_for()
        with self.redrawing():
            self.page.mouse.click(left, top)

    def text(self):
        return self.main.inner_text()

    def table(self, index=0):
        """The rows of a table, each by its headings."""
        rows = (
            self.main.locator(".tm-table")
            .nth(index)
            .locator("tr")
            .evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))")
        )
        return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]

    def chart(self, index=0):
        """The traces of a chart, by name."""
        traces = self.main.locator(".js-plotly-plot").nth(index).evaluate("chart => chart.data")
        return {trace.get("name"): trace for trace in traces}
