"""The `aalstm` command, also as `python -m aalstm_absa` and `torchrun -m aalstm_absa`."""

import sys


def main() -> None:
    try:
        from .app.cli import run

        run()
    except ModuleNotFoundError as error:
        advice = 'install the absa extra, with pip install ".[absa]" in the checkout'
        sys.exit(f"error: aalstm needs the module {error.name!r}; {advice}")


if __name__ == "__main__":
    main()
