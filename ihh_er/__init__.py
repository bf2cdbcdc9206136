"""Fit, sample, query and privately release graphical models of emergency-room visits.

`__init__.pyi` lists the names. Each is imported when it is first used, so JAX loads only if needed.
"""

import lazy_loader

__version__ = "0.4.0.dev0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
