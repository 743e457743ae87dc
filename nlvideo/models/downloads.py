"""Download files, from the Hugging Face hub or a plain address, saying their size and licence."""

import io
import re
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import Any

from nlvideo.errors import UserError, first_line
from nlvideo.events import Progress, emit, tell
from nlvideo.files import read_json

_TIMEOUT = 10  # seconds
_ABSENT = 401, 403, 404  # the hub answers in all three ways for what it does not have


class HubRepository:
    """A model's files on the hub, or in a folder of the same layout."""

    def __init__(self, address: str, name: str, licence: str | None = None) -> None:
        """`name` is what `nlvideo fetch` calls it."""
        self._address, self._name, self._licence = address, name, licence
        self._folder = folder if (folder := Path(address).expanduser()).is_dir() else None
        if not self._folder and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", address):
            raise UserError(f"{name} is neither a folder nor of the form hf/OWNER/NAME. Check it.")

    def first_of(self, *files: str, announce: bool = False) -> Path | None:
        """The first of these that it has. If one is in the cache, the network is not needed."""
        if self._folder:
            return next((self._folder / f for f in files if (self._folder / f).is_file()), None)
        import huggingface_hub as hub  # slow to import

        for file in files:
            if isinstance(cached := hub.try_to_load_from_cache(self._address, file), str):
                return Path(cached)
        return next(filter(None, (self._download(file, announce) for file in files)), None)

    def require(self, *files: str, announce: bool = False) -> Path:
        if not (path := self.first_of(*files, announce=announce)):
            raise UserError(
                f"{self._address} has no {files[0]}, or it does not exist, or it needs a token. "
                f"Check the name {self._name}; for a private model, set HF_TOKEN."
            )
        return path

    def weights(self, *files: str) -> Path:
        path = self.require(*files, announce=True)
        if path.name.endswith(".index.json"):
            for shard in sorted(set(read_json(path)["weight_map"].values())):
                self.require(shard, announce=True)
        return path

    def _download(self, file: str, announce: bool) -> Path | None:
        import huggingface_hub as hub
        from huggingface_hub.utils import tqdm

        class Reporter(tqdm):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})

            def display(self, *_: Any, **__: Any) -> None:
                if announce and self.total:
                    emit(
                        Progress(
                            f"download {file}", int(self.n) >> 20, int(self.total) >> 20, "MiB"
                        )
                    )

        url = hub.hf_hub_url(self._address, file)
        try:
            # The download retries for a long time; asking first makes an offline node fail at once.
            size = hub.get_hf_file_metadata(url, timeout=_TIMEOUT).size
        except Exception as error:  # the hub's HTTP client, and so its errors, vary by release
            if getattr(getattr(error, "response", None), "status_code", None) in _ABSENT:
                return None
            raise download_failed(self._name, url, error) from None
        if announce:
            announce_download(self._address, size, self._licence or self._stated_licence())
        try:
            return Path(hub.hf_hub_download(self._address, file, tqdm_class=Reporter))
        except Exception as error:
            raise download_failed(self._name, url, error) from None

    def _stated_licence(self) -> str:
        card = self.first_of("README.md")
        text = card.read_text(encoding="utf-8", errors="replace") if card else ""
        stated = re.search(r"^license:[\s-]*['\"]?([\w.-]+)", text, re.MULTILINE)
        return stated[1] if stated else "not stated; see the model's page"


def download(url: str, path: Path, name: str, licence: str) -> None:
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT) as response, path.open("wb") as file:
            total = int(response.headers.get("Content-Length", 0))
            announce_download(name, total, licence)
            while chunk := response.read(1 << 20):
                file.write(chunk)
                done = file.tell()
                emit(Progress(f"download {name}", done, total or done + 1, f"{done >> 20} MiB"))
            if file.tell() < total:
                raise HTTPException(f"the connection closed after {file.tell()} of {total} bytes")
    except (OSError, HTTPException, ValueError) as error:
        raise download_failed(name, url, error) from None


def announce_download(name: str, size: int | None, licence: str) -> None:
    amount = f"{size / 2**20:,.1f} MiB" if size else "unknown size"
    tell(f"Downloading {name} ({amount}). Its licence is {licence}.")


def download_failed(name: str, url: str, error: Exception) -> UserError:
    return UserError(
        f"Could not download {url} ({first_line(error)}). Run `nlvideo fetch {name}` on a machine "
        "with network access, and share or copy its cache."
    )
