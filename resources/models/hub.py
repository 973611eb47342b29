"""Access to the Hugging Face Hub, with its failures reported as `UserError`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import UserError


@contextmanager
def convert_load_errors(message: str) -> Iterator[None]:
    """Raise any exception of the block as a `UserError` that starts with `message` and gives the cause.

    The exceptions of huggingface_hub, its HTTP clients and transformers have no common base class.
    """
    try:
        yield
    except Exception as error:
        raise UserError(f"{message} ({type(error).__name__}: {' '.join(str(error).split())})") from error


def download_file(
    repository: str,
    name: str,
    *,
    revision: str | None,
    cache_dir: str | None = None,
    repo_type: str = "model",
) -> Path:
    """Return the path of the file in the Hub's cache, which is `snapshots/COMMIT/NAME`."""
    from huggingface_hub import hf_hub_download

    with convert_load_errors(
        f"Cannot download {name} from the Hub {repo_type} {repository}@{revision or 'main'}. "
        "Check the id, the revision, your access and the network."
    ):
        return Path(
            hf_hub_download(repository, name, repo_type=repo_type, revision=revision, cache_dir=cache_dir)
        )
