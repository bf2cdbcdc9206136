import html
import re
from html.parser import HTMLParser

import ihh_er as ihh


class Page(HTMLParser):
    """A report as a reader sees it. `failures` has the reason of each red verdict, by its title."""

    def __init__(self, net, data, folder, **options):
        super().__init__()
        self.tags, self.texts = set(), []
        ihh.report(net, data, folder / "report.html", **options)
        self.source = (folder / "report.html").read_text("utf-8")
        self.feed(self.source[self.source.index("<body") :])
        self.text = " ".join(" ".join(self.texts).split())
        red = re.findall(r'class="card bad"><b>(.*?)</b><p>(.*?)</p>', self.source, re.S)
        self.failures = {
            title: " ".join(html.unescape(re.sub("<.*?>", "", why)).split()) for title, why in red
        }

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts += [data.strip()] * bool(data.strip())
