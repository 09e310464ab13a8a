"""Opens a page in headless Chromium, which is kept off the network."""

import json
import re
import subprocess
from dataclasses import dataclass
from html import unescape

from tests import needs

FLAGS = (
    "--headless",
    "--no-sandbox",
    "--no-first-run",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--enable-logging=stderr",
    "--virtual-time-budget=3000",
    "--window-size=1280,900",
)
# Runs before the page's own scripts, and leaves what it saw in an attribute.
PROBE = """<script>
const blocked = [];
addEventListener("securitypolicyviolation", (event) => blocked.push(event.blockedURI));
addEventListener("load", () => setTimeout(() => {
  const loaded = performance.getEntriesByType("resource").map((entry) => entry.name);
  document.body.dataset.probe = JSON.stringify({
    requests: [...blocked, ...loaded].filter((url) => !/^(data|blob):/.test(url)),
    text: document.body.innerText,
    charts: [...document.querySelectorAll(".js-plotly-plot")].map((chart) => ({
      text: [...chart.querySelectorAll("text")].map((each) => each.textContent),
      marks: chart.querySelectorAll(".trace path, .hm image").length,
    })),
    tags: [...new Set([...document.querySelectorAll("*")].map((each) => each.localName))],
    overflows: document.documentElement.scrollWidth > innerWidth,
  });
}, 500));
</script>"""


@dataclass
class Seen:
    console: list[str]  # every message, of any level
    requests: list[str]  # tried or made
    text: str
    charts: list[dict]  # each with its `text` and its number of drawn `marks`
    tags: list[str]
    overflows: bool


def open_page(page, scratch):
    """Load the HTML file `page`. `scratch` is a folder for a copy of it and Chromium's profile."""
    probed = scratch / "probed.html"
    html = page.read_text(encoding="utf-8")
    probed.write_text(html.replace("</head>", PROBE + "</head>", 1), encoding="utf-8")
    profile = f"--user-data-dir={scratch / 'profile'}"
    command = [needs.tool("chromium"), *FLAGS, profile, "--dump-dom", probed.as_uri()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True)
    found = re.search(r'<body[^>]* data-probe="([^"]*)"', result.stdout)
    console = [line for line in result.stderr.splitlines() if ":CONSOLE" in line]
    assert found, f"The page did not finish loading: {console}"
    return Seen(console, **json.loads(unescape(found[1])))
