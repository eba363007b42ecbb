"""CNTK's contributed packages, which are left out."""

raise ImportError(
    "cntk.contrib (crosstalk, crosstalkcaffe, deeprl, netopt) is not part of ReCNTK. Copy the package that you need "
    "from bindings/python/cntk/contrib in https://github.com/microsoft/CNTK into your project and import it from there."
)
