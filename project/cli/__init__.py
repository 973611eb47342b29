"""The commands and their output."""

import gc


def main() -> None:
    # Imports, Dagster and the SDKs allocate so many objects that garbage collection took 10% of a command.
    gc.set_threshold(200_000)
    from .commands import run_app

    # Imported objects live until the process exits, so no later collection needs to traverse them.
    gc.freeze()
    run_app()
