"""Takes this machine's folders out of what leaves it. The file's name and the line stay."""

import re

# As `Origin.place` writes it. A folder's name may look like a place too, so `.py` decides first.
_FOLDER = re.compile(r"(?<= at )\.{0,2}/(?:(?:.*?/)??(?=[^/]*\.py:\d)|(?:.*?/)??(?=[^/]*:\d+\b))")
# Every string must match, or the text between two would pass for one.
_STRING = re.compile(
    r'(?P<check>@lowering\.assert\([^"\n]*)?"(?P<text>(?:[^"\\]++|\\.)*+)"(?P<line>:\d)?'
)


def from_message(message: str) -> str:
    return _FOLDER.sub("", message)


def from_module(text: str) -> str:
    """From the locations of a module's text, and the messages of its checks."""

    def shorten(string: re.Match[str]) -> str:
        if string["line"]:
            return f'"{string["text"].rpartition("/")[2]}"{string["line"]}'
        return (
            f'{string["check"]}"{from_message(string["text"])}"' if string["check"] else string[0]
        )

    return _STRING.sub(shorten, text)
