"""Lists the public API of the crates that users depend on, from the pages that rustdoc wrote."""

import html
import re
import sys
from pathlib import Path

CRATES = ["xdna_backend", "xdna_guest", "xdna_vhost"]
# Every type has the blanket implementations, and these sections repeat what other pages say.
LEFT_OUT = r'<h2 id="(blanket-implementations|implementors|foreign-impls|deref-methods)'
DECLARATION = r'<pre class="rust item-decl">(.*?)</pre>'
HEADER = r'<h([34]) class="code-header">(.*?)</h\1>'
PROMISED_AUTO_TRAITS = r"\b!?(Send|Sync) for "


def text(markup: str) -> str:
    markup = re.sub(r"<summary.*?</summary>", "", markup, flags=re.DOTALL)
    plain = html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div")))
    line = " ".join(plain.replace("ⓘ", "").split())
    return line.replace("( ", "(").replace(", )", ")")


def items(page: str) -> list[str]:
    page = re.split(LEFT_OUT, page)[0]
    page, _, automatic = page.partition('<h2 id="synthetic-implementations"')
    own, _, traits = page.partition('<h2 id="trait-implementations"')

    def headers(part: str, level: str) -> list[str]:
        return [text(found) for at, found in re.findall(HEADER, part, re.DOTALL) if at == level]

    lines = [text(found) for found in re.findall(DECLARATION, own, re.DOTALL)]
    lines += sorted(line for line in headers(own, "4") if line.startswith("pub "))
    implemented = headers(traits, "3")
    implemented += [h for h in headers(automatic, "3") if re.search(PROMISED_AUTO_TRAITS, h)]
    names = {re.sub(r"^impl(<.*?>)? | for .*", "", line) for line in implemented}
    if names := names - {"StructuralPartialEq"}:
        lines.append("impl " + " + ".join(sorted(names)))
    return lines


def main() -> None:
    docs = Path(sys.argv[1])
    for crate in CRATES:
        index = (docs / crate / "all.html").read_text()
        pages = sorted(re.findall(r'<li><a href="([^"#]+\.html)">([^<]+)</a>', index))
        if not pages:
            sys.exit(f"rustdoc's index of {crate} lists nothing: has its format changed?")
        for page, name in pages:
            print(f"{crate}::{name}")
            for line in items((docs / crate / page).read_text()):
                print(f"    {line}")


if __name__ == "__main__":
    main()
