"""CNTK's download of examples, which is left out."""

from typing import Any, NoReturn


def install_samples(url: Any = None, directory: Any = None, quiet: bool = False) -> NoReturn:
    """Raise NotImplementedError, with advice on where to find examples: ReCNTK downloads none.

    Args:
        url: Where CNTK fetched them from.
        directory: Where it put them.
        quiet: Whether it kept from asking and printing.
    """
    raise NotImplementedError(
        "ReCNTK does not download samples. It has an examples folder of its own, and Microsoft's are in the "
        "Examples and Tutorials folders of https://github.com/microsoft/CNTK."
    )


if __name__ == "__main__":
    install_samples()
