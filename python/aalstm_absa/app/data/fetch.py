"""Downloads the public data sets from pinned commits, checks their hashes, and caches them."""

import csv
import os
from dataclasses import dataclass
from pathlib import Path

import pooch

from ...errors import InputError, quote
from ..io.storage import replacing

# A set's files are those of sources.csv in the folder of its name.
CREDITS = {
    "semeval14": "SemEval-2014 Task 4, labelled by Pontiki et al. (2014)",
    "semeval14_seg": "SemEval-2014 Task 4 (Pontiki et al., 2014) as tokenised $T$ files",
    "semeval16": "SemEval-2016 Task 5, labelled by Pontiki et al. (2016)",
    "mams": "MAMS, labelled by Jiang et al. (2019), under Apache-2.0",
    "twitter": "ACL-14 tweets, labelled by Dong et al. (2014)",
    "arts": "ARTS, generated from SemEval-2014 by Xing et al. (2020)",
    "ascm4absa": "Ma et al.'s (2022) splits of SemEval-2014, and their ARTS-OE",
    "towe": "Opinion words in SemEval-2014, labelled by Fan et al. (2019)",
    "rgat": "SemEval-2014 (Pontiki et al., 2014), parsed by Wang et al. (2020)",
}


@dataclass(frozen=True)
class Source:
    url: str
    sha256: str


def sources() -> dict[str, Source]:
    """By the file's path in the cache."""
    url = "https://raw.githubusercontent.com/{repository}/{commit}/{path}"
    with Path(__file__).with_name("sources.csv").open(encoding="utf-8") as table:
        return {
            row["file"]: Source(url.format(**row), row["sha256"]) for row in csv.DictReader(table)
        }


def cache_folder() -> Path:
    return Path(os.environ.get("AALSTM_DATA") or pooch.os_cache("aalstm"))


def files_of(name: str) -> list[str]:
    if name not in CREDITS:
        raise InputError(f"no data set is named {quote(name)}; there are {', '.join(CREDITS)}")
    return [file for file in sources() if file.startswith(name + "/")]


def fetch(file: str, folder: Path | None = None, mirror: str | None = None) -> Path:
    """The file's path in the cache, after downloading it if it is not there."""
    source, path = sources()[file], (folder or cache_folder()).expanduser() / file
    if path.exists():
        if pooch.file_hash(str(path)) != source.sha256:  # it may hold the user's edits
            raise InputError(f"{path}: differs from the pinned file; move it away to fetch it anew")
        return path
    url = f"{mirror.rstrip('/')}/{file}" if mirror else source.url
    pooch.get_logger().setLevel("WARNING")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        try:
            download = pooch.HTTPDownloader(timeout=30)
            pooch.retrieve(url, source.sha256, draft.name, draft.parent, downloader=download)
        except OSError as error:  # as all of requests' errors are
            raise InputError(f"could not download {url}: {error}") from None
        except ValueError:
            cause = "its SHA-256 is not the pinned one, so it was not kept"
            raise InputError(f"{url}: {cause}") from None
    return path
